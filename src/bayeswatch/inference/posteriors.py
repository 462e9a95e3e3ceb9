"""The result of `query`: marginal posteriors by variable name."""

from collections.abc import ItemsView, Iterator, Mapping, Sequence, ValuesView
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, TypedDict

lazy import pandas as pd

from bayeswatch.array_types import FloatArray
from bayeswatch.errors import InvalidEvidence, suggest_name
from bayeswatch.formatting import format_number
from bayeswatch.inference.anomalies import NO_ANOMALIES, Anomalies
from bayeswatch.inference.plain_data import Converter, DeferredField, PlainResult
from bayeswatch.model.variable import Variable, to_variable_name
lazy from bayeswatch.inference.gaussian_mixture import ContinuousPosterior

type StatesByName = Mapping[str, tuple[str, ...]]

TIE_TOLERANCE = 1e-9
"""Probabilities that differ by less than this are tied, and the first state is chosen."""
_MIN_RELIABLE_SAMPLE_SIZE = 100


class ResultKeyError(InvalidEvidence, KeyError):
    """A failed lookup in a result. It subclasses `KeyError` so that results behave as mappings."""

    __str__ = InvalidEvidence.__str__


def build_key_error(name: object, valid_names: Sequence[str]) -> ResultKeyError:
    return ResultKeyError(f"the result has no entry for {name!r}; {suggest_name(name, valid_names)}")


class Posterior(dict[str, float]):
    """The marginal posterior of a discrete variable: a dictionary from state to probability."""

    __slots__ = ()

    def __missing__(self, state: object) -> float:
        if (code := Variable("", tuple(self)).find_code(state)) is None:
            raise build_key_error(state, list(self))
        return list(self.values())[code]

    @property
    def most_probable(self) -> str:
        """The mode. Of states tied to within 1e-9, it is the first."""
        highest = max(self.values())
        return next(state for state, probability in self.items() if probability >= highest - TIE_TOLERANCE)

    def to_frame(self) -> pd.DataFrame:
        """Return a pandas frame with the columns `state` and `probability`."""
        return pd.DataFrame({"state": list(self), "probability": list(self.values())})


class MixtureData(TypedDict):
    """A serialised continuous posterior."""

    mean: float
    sd: float
    quantiles: dict[str, float]
    components: list[list[float]]


def dump_posterior(posterior: Any, components: bool = False) -> dict[str, Any]:
    """Convert a discrete or continuous posterior to a JSON-compatible dictionary."""
    return dict(posterior) if isinstance(posterior, dict) else posterior.to_dict(components)


def _load_posterior(data: dict[str, Any], *_: object) -> Any:
    return ContinuousPosterior.from_dict(data) if isinstance(data.get("components"), list) else Posterior(data)


_AS_POSTERIOR = Converter(lambda _: dict[str, float] | MixtureData, lambda p: dump_posterior(p, True), _load_posterior)
AnyPosterior = Annotated[Any, _AS_POSTERIOR]
"""A `Posterior` or a `ContinuousPosterior`."""


class PackedPosteriors(Mapping[str, Any]):
    """A view of the engine's flat array of marginals, which builds each `Posterior` on access."""

    __slots__ = ("_continuous", "_probabilities", "_slices", "_states")

    def __init__(
        self, states: StatesByName, slices: Mapping[str, slice], probabilities: FloatArray, continuous: Any = None
    ) -> None:
        """`slices` maps each target to its part of `probabilities`, and `continuous` a continuous one to its result."""
        self._states, self._slices, self._probabilities, self._continuous = states, slices, probabilities, continuous

    def __getitem__(self, name: str) -> Any:
        rows = self._slices[name]
        if not (states := self._states[name]):
            return self._continuous[name]
        return Posterior(zip(states, self._probabilities[rows].tolist()))  # noqa: B905

    def __iter__(self) -> Iterator[str]:
        return iter(self._slices)

    def __len__(self) -> int:
        return len(self._slices)

    def __contains__(self, name: object) -> bool:
        return name in self._slices


@dataclass(init=False, eq=False, repr=False)
class Answer(PlainResult, Mapping[str, Any]):
    """The marginal posteriors of a query's targets, as a mapping from variable name to posterior.

    `answer[variable][state]` is P(variable=state | evidence). For a continuous variable or a utility,
    `answer[variable]` is a `ContinuousPosterior`.

    Attributes:
        posteriors: The posterior of each target.
        anomalies: The verdict on each series that was passed to the query.
        log_evidence: The natural logarithm of the probability or density of the evidence, computed on first access.
        quantities: The value of each quantity that depends on no open decision, computed on first access.
        method: "exact", "sampling" or "loopy".
        approximate: Whether `method` is approximate.
    """

    posteriors: Annotated[Mapping[str, Any], Converter(lambda _: dict[str, AnyPosterior], dict, lambda data, *_: data)]
    anomalies: Anomalies = field(default_factory=lambda: NO_ANOMALIES)
    log_evidence: DeferredField[float] = DeferredField()  # noqa: RUF009
    quantities: DeferredField[dict[str, float]] = DeferredField()  # noqa: RUF009

    method: ClassVar[str] = "exact"
    approximate: ClassVar[bool] = False
    _diagnostics: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self, posteriors: Any, anomalies: Anomalies = NO_ANOMALIES, log_evidence: Any = None, quantities: Any = None
    ) -> None:
        # Bypassing `DeferredField.__set__` saves measurable time in a query on a small network.
        self.__dict__ = fields = {"posteriors": posteriors, "anomalies": anomalies}
        fields["log_evidence"], fields["quantities"] = log_evidence, quantities

    def __getitem__(self, name: str) -> Any:
        try:
            return self.posteriors[name]
        except KeyError:
            if (name := to_variable_name(name)) not in self.posteriors:
                raise build_key_error(name, list(self)) from None
            return self.posteriors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.posteriors)

    def __len__(self) -> int:
        return len(self.posteriors)

    def __contains__(self, name: object) -> bool:
        return name in self.posteriors or to_variable_name(name) in self.posteriors

    def values(self) -> ValuesView[Any]:
        """Return the posteriors, in the order of the targets."""
        return self.posteriors.values()

    def items(self) -> ItemsView[str, Any]:
        """Return the pairs of target and posterior."""
        return self.posteriors.items()

    @property
    def diagnostics(self) -> dict[str, Any]:
        """`method`, `approximate`, and the error estimates or convergence status of an approximate method."""
        return {name: getattr(self, name) for name in ("method", "approximate", *self._diagnostics)}

    def to_dict(self) -> dict[str, Any]:
        """Return each target's probabilities, or its mean, standard deviation and quantiles, for JSON."""
        return {name: dump_posterior(posterior) for name, posterior in self.items()}

    def _get_header(self) -> Sequence[str]:
        is_discrete = {isinstance(posterior, dict) for posterior in self.values()}
        discrete_columns = ("state", "probability") * (True in is_discrete)
        return ("variable", *discrete_columns, *("mean", "sd") * (False in is_discrete))

    def _get_rows(self) -> Sequence[Sequence[object]]:
        padding, rows = (None, None) * (len(Answer._get_header(self)) > 3), list[Sequence[object]]()
        for name, posterior in self.items():
            if isinstance(posterior, dict):
                rows += [(name, *entry, *padding) for entry in posterior.items()]
            else:
                rows.append((name, *padding, posterior.mean, posterior.sd))
        return rows

    def _get_note(self) -> str:
        return "\n".join(verdict.sentence for verdict in self.anomalies.values())


@dataclass(eq=False, repr=False, kw_only=True)
class SampledAnswer(Answer):
    """An `Answer` estimated by likelihood weighting.

    Attributes:
        samples: The number of weighted samples.
        effective_sample_size: The number of unweighted samples that would give the same precision.
        standard_errors: The standard error of each probability, by variable and state. That of a continuous
            variable's mean is under the key `"mean"`.
    """

    samples: int
    effective_sample_size: float
    standard_errors: dict[str, dict[str, float]]

    method = "sampling"
    approximate = True
    _diagnostics = ("effective_sample_size", "samples", "standard_errors")

    def _get_header(self) -> Sequence[str]:
        return (*super()._get_header(), "standard error")

    def _get_rows(self) -> Sequence[Sequence[object]]:
        errors = (error for name in self for error in self.standard_errors[name].values())
        return [(*row, error) for row, error in zip(super()._get_rows(), errors, strict=True)]

    def _get_note(self) -> str:
        size = format_number(round(self.effective_sample_size))
        is_unreliable = self.effective_sample_size < _MIN_RELIABLE_SAMPLE_SIZE
        warning = " That is too few to trust, the errors included." * is_unreliable
        summary = f"Approximate: {self.samples:,} weighted samples, worth {size} plain ones."
        return f"{summary}{warning}\n{super()._get_note()}"


@dataclass(eq=False, repr=False, kw_only=True)
class LoopyAnswer(Answer):
    """An `Answer` from loopy belief propagation. It is exact on a polytree, and otherwise has no error bound.

    Attributes:
        converged: Whether the messages converged within `max_iterations`.
        iterations: The number of iterations that were run.
    """

    converged: bool
    iterations: int

    method = "loopy"
    approximate = True
    _diagnostics = ("converged", "iterations")

    def _get_note(self) -> str:
        status = "converged" if self.converged else "did NOT converge"
        return f"Approximate: loopy belief propagation {status} in {self.iterations} iterations.\n{super()._get_note()}"
