"""The result of `decide`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, product
from typing import Annotated, Any

from bayeswatch.caching import cached_property
from bayeswatch.formatting import format_number, join_words
from bayeswatch.inference.evidence import get_state_code
from bayeswatch.inference.plain_data import AS_NULL, DeferredField, IntVector, PlainResult, VariableField
from bayeswatch.inference.posteriors import ResultKeyError, build_key_error
from bayeswatch.model.network import Network


@dataclass(frozen=True, eq=False, repr=False)
class Policy(PlainResult, Mapping[tuple[str, ...], str]):
    """The optimal policy of one decision: a mapping from each possible history to the best option.

    A history is a joint state of `sees`, as a tuple in that order or as a mapping by name.

    Attributes:
        variable: The decision, with its options as states.
        parents: The observed variables that can change the choice.
        option_codes: The index of the best option for each joint state of `parents` in row-major order, or -1 if
            that joint state has probability zero.
    """

    variable: VariableField
    parents: tuple[VariableField, ...]
    option_codes: IntVector

    @property
    def decision(self) -> str:
        """The name of the decision."""
        return self.variable.name

    @cached_property
    def sees(self) -> tuple[str, ...]:
        """The names of `parents`."""
        return tuple(parent.name for parent in self.parents)

    def __getitem__(self, history: object) -> str:
        if isinstance(history, Mapping):
            states = tuple(history[name] for name in self.sees if name in history)
        else:
            states = tuple(history) if isinstance(history, tuple | list) else (history,)
        if len(states) != len(self.sees):
            parents = join_words(self.sees) or "()"
            raise ResultKeyError(f"the choice of {self.decision!r} depends on {parents}, got {history!r}")
        row = 0
        for variable, state in zip(self.parents, states, strict=True):
            row = row * len(variable.states) + get_state_code(variable, state, ResultKeyError)
        if (option := self.option_codes.item(row)) < 0:
            problem = f"{self.format_history(states)} cannot happen"
            raise ResultKeyError(f"{problem}, so there is no choice of {self.decision!r}")
        return self.variable.states[option]

    def __iter__(self) -> Iterator[tuple[str, ...]]:
        return compress(product(*(parent.states for parent in self.parents)), self.option_codes >= 0)

    def __len__(self) -> int:
        return int((self.option_codes >= 0).sum())

    def format_history(self, history: Sequence[object]) -> str:
        """Format a history as text, such as "test=yes, seismic=open".

        Args:
            history: A state of each variable in `sees`.

        Returns:
            The text, or "always" if `sees` is empty.
        """
        return ", ".join(f"{name}={state}" for name, state in zip(self.sees, history, strict=True)) or "always"

    def iter_choices(self) -> Iterator[tuple[tuple[str, ...], str]]:
        """Return an iterator over the same pairs of history and option as `items()`, but faster."""
        codes = self.option_codes[self.option_codes >= 0]
        return zip(self, map(self.variable.states.__getitem__, codes), strict=True)

    def _get_header(self) -> Sequence[str]:
        return (*self.sees, self.decision)

    def _get_rows(self) -> Iterable[Sequence[object]]:
        return ((*history, option) for history, option in self.iter_choices())

    def _count_rows(self) -> int:
        return len(self)


class _Policies(dict[str, Policy]):
    def __missing__(self, name: str) -> Policy:
        raise build_key_error(name, list(self))


@dataclass(eq=False, repr=False)
class Strategy(PlainResult):
    """The solution of an influence diagram: an optimal policy for each open decision, and its expected utility.

    Attributes:
        policies: The policy of each open decision, in decision order.
        expected_utility: The maximum expected utility given the evidence.
        options: The expected utility of each option of `next`, if it is chosen on the evidence alone and every later
            decision is optimal.
        best: The best of `options`, or None if no decision is open.
        network: The network in which each decision is a chance node that follows its policy, built on first access.
            Query it with the same evidence.
    """

    policies: tuple[Policy, ...]
    expected_utility: float
    options: dict[str, float]
    best: str | None
    network: Annotated[DeferredField[Network], AS_NULL] = DeferredField()  # noqa: RUF009

    _columns = ("decision", "when", "choose")

    @cached_property
    def policy(self) -> Mapping[str, Policy]:
        """`policies` by decision name."""
        return _Policies({policy.decision: policy for policy in self.policies})

    @property
    def next(self) -> str | None:
        """The name of the first open decision, or None if there is none."""
        return self.policies[0].decision if self.policies else None

    def to_dict(self) -> dict[str, Any]:
        """Return `expected_utility`, `next`, `best`, `options` and each decision's `policy`, for JSON."""
        policies = {}
        for name, policy in self.policy.items():
            choices = [{"when": list(history), "choose": option} for history, option in policy.iter_choices()]
            policies[name] = {"sees": list(policy.sees), "choices": choices}
        summary = {name: getattr(self, name) for name in ("expected_utility", "next", "best", "options")}
        return {**summary, "policy": policies}

    def _get_rows(self) -> Iterable[Sequence[object]]:
        for name, policy in self.policy.items():
            yield from ((name, policy.format_history(history), option) for history, option in policy.iter_choices())

    def _count_rows(self) -> int:
        return sum(map(len, self.policy.values()))

    def _get_note(self) -> str:
        summary = f"Expected utility: {format_number(self.expected_utility, 6)}."
        options = join_words([f"{option} is worth {format_number(value, 6)}" for option, value in self.options.items()])
        return f"{summary} For {self.next} now, {options}." if options else summary
