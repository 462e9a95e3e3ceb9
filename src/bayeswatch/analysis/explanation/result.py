"""The result of `explain`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

from bayeswatch.analysis.explanation.causes import Cause
from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.caching import cached_property
from bayeswatch.formatting import format_number, format_percent
from bayeswatch.inference import plain_data
from bayeswatch.inference.anomalies import Anomalies
from bayeswatch.inference.plain_data import AS_NULL, AS_OBJECT, DeferredField, FloatVector, IntVector, PlainResult
from bayeswatch.inference.posteriors import TIE_TOLERANCE, AnyPosterior, Posterior, build_key_error, dump_posterior
from bayeswatch.model.variable import to_variable_name

# A relative change this small is rounding error.
_RELATIVE_TOLERANCE = 1e-13
_DEFAULT_CAUSE_COUNT = 5
MEAN_LABEL = "mean"
"""The state label of a continuous target."""


class MoveArrays(NamedTuple):
    """The moves that were evaluated, with one array element per move. The moves of one variable are adjacent."""

    variables: IntVector
    """Variable indices."""
    origins: Annotated[IntArray | FloatArray, plain_data.AS_FLOAT_LIST]
    destinations: Annotated[IntArray | FloatArray, plain_data.AS_FLOAT_LIST]
    """State indices, or values of a continuous variable."""
    observed: plain_data.BoolVector
    """True if the move replaces a finding, and False if it is an intervention."""


class Move(NamedTuple):
    """The state or value of a variable before and after its move."""

    from_state: str | float
    to_state: str | float


class TriedMove(NamedTuple):
    """One evaluated move. `observed` is True if it replaces a finding, and False for an intervention."""

    variable: str
    move: Move
    observed: bool


class MoveOutcomes(NamedTuple):
    """The moves, and the targets' posteriors before and after each."""

    moves: Annotated[MoveArrays, AS_OBJECT]
    before: FloatVector
    """One element per state of each discrete target, and one for the mean of each continuous target."""
    after: plain_data.FloatTensor
    """One column like `before` per move. The column of an impossible move is NaN."""
    continuous: dict[str, AnyPosterior]
    """The posterior of each continuous target before any move."""


class Effects(dict[str, float]):
    """The effect of each variable that moved. A variable that did not move is not listed, and reads as zero."""

    __slots__ = ("_variables",)
    _variables: Sequence[str]

    def __missing__(self, variable: str) -> float:
        if (name := to_variable_name(variable)) not in self._variables:
            raise build_key_error(variable, self._variables)
        return self.get(name, 0.0)


@dataclass(eq=False, repr=False)
class Explanation(PlainResult, Mapping[str, Effects]):
    """The effect on each target of moving one variable at a time.

    `result[target][variable]` is the decrease in the probability of `state(target)`, or in the mean of a continuous
    target, largest magnitude first. For a variable whose states have no direction, each target uses the move with the
    highest benefit, or the lowest if the target is reversed.

    Attributes:
        states: The states of every variable of the network, in order.
        outcome_indices: The index of each target's outcome state, or 0 for a continuous target.
        reversed_targets: The targets whose effects change sign.
        outcomes: The moves, and the targets' posteriors before and after each.
        anomalies: The verdict on each series.
        fallback: The explanation by new findings on hidden variables, which is displayed for a target that has no
            cause. It is computed on first access, and is None if there is no such finding.
        query_after_move: Computes the posterior of a continuous target after a move, for `after`.
    """

    states: dict[str, tuple[str, ...]]
    outcome_indices: dict[str, int]
    reversed_targets: frozenset[str]
    outcomes: Annotated[MoveOutcomes, AS_OBJECT]
    anomalies: Anomalies
    fallback: DeferredField[Explanation | None] = DeferredField()  # noqa: RUF009
    query_after_move: Annotated[Callable[[str, TriedMove], Any] | None, AS_NULL] = None

    _columns = ("target", "variable", "from", "to", "benefit", "effect", "effect on")

    def __post_init__(self) -> None:
        states, targets = self.states, self.outcome_indices
        self._names, (self._moves, self._before, self._after, _) = tuple(states), self.outcomes
        self._columns_by_target: dict[str, dict[str, int]] = {}
        before = self._before[:, None]
        self._decreases, tolerances = before - self._after, _RELATIVE_TOLERANCE * before
        self._target_rows, row = {}, 0
        for target in targets:
            self._target_rows[target] = slice(row, row := row + (len(states[target]) or 1))
            if not states[target]:
                tolerances[self._target_rows[target]] = 0
        self._decreases[np.abs(self._decreases) <= tolerances] = 0
        self._possible = ~np.isnan(self._after[0])
        self._possible_columns: IntArray = self._possible.nonzero()[0]
        self._moved_indices = set(self._moves.variables.tolist())
        self._has_alternatives = len(self._moved_indices) < len(self._possible)

    def __getitem__(self, target: str) -> Effects:
        indices, sizes = self.rank_effects(target)
        effects = Effects(zip(map(self._names.__getitem__, indices), sizes, strict=True))
        effects._variables = self._names
        return effects

    def __iter__(self) -> Iterator[str]:
        return iter(self._target_rows)

    def __len__(self) -> int:
        return len(self._target_rows)

    def rank_effects(self, target: str) -> tuple[list[int], list[float]]:
        """Rank the effects on a target by magnitude, without looking up the variables' names.

        Args:
            target: The name of a target.

        Returns:
            The network indices of the variables that moved, and their effects.

        Raises:
            InvalidEvidence: If `target` is not a target.
        """
        columns = self._select_columns(target := self._validate_target(target))
        decreases = self._compute_decreases(target, self._find_mode_index(target), columns)
        effects = 0.0 - decreases if target in self.reversed_targets else decreases
        ranking = (-np.abs(effects)).argsort(kind="stable")
        return self._moves.variables[columns[ranking]].tolist(), effects[ranking].tolist()

    def state(self, target: str) -> str:
        """Return the state to which a target's effects refer: its most probable state before any move.

        Args:
            target: The name of a target.

        Returns:
            The state, or "mean" for a continuous target.

        Raises:
            InvalidEvidence: If `target` is not a target.
        """
        target = self._validate_target(target)
        return (self.states[target] or (MEAN_LABEL,))[self._find_mode_index(target)]

    def outcome(self, target: str) -> str:
        """Return the state to which a target's causes and benefits refer.

        Args:
            target: The name of a target.

        Returns:
            The state, or "mean" for a continuous target.

        Raises:
            InvalidEvidence: If `target` is not a target.
        """
        target = self._validate_target(target)
        return (self.states[target] or (MEAN_LABEL,))[self.outcome_indices[target]]

    def before(self, target: str) -> Any:
        """Return a target's posterior before any move.

        Args:
            target: The name of a target.

        Returns:
            A `Posterior` or `ContinuousPosterior`, as from `query`.

        Raises:
            InvalidEvidence: If `target` is not a target.
        """
        return self._get_posterior(self._validate_target(target), None)

    def after(self, target: str, variable: str) -> Any:
        """Return a target's posterior after one variable's move.

        Args:
            target: The name of a target.
            variable: The name of a variable that moved.

        Returns:
            A `Posterior` or `ContinuousPosterior`.

        Raises:
            InvalidEvidence: If `target` is not a target, or `variable` did not move.
        """
        target, variable = self._validate_target(target), to_variable_name(variable)
        if (column := self._get_columns_by_variable(target).get(variable)) is None:
            raise build_key_error(variable, list(self[target]))
        return self._get_posterior(target, column)

    @cached_property
    def moves(self) -> dict[str, Move]:
        """Each variable's states before and after its move. If it is undirected, the first target's move."""
        columns = {self._moved[column]: column for column in self._possible_columns.tolist()}
        for target in reversed(self._target_rows) if self._has_alternatives else ():
            columns |= self._get_columns_by_variable(target)
        return {name: self._get_move(column) for name, column in columns.items()}

    def list_moves(self) -> list[tuple[TriedMove, list[float]]]:
        """Return every possible move, with the targets' concatenated probabilities or means after it."""
        columns = self._possible_columns.tolist()
        return [(self._get_tried_move(column), self._after[:, column].tolist()) for column in columns]

    def compute_mixture(self, target: str, tried: TriedMove | None) -> Any:
        """Compute the posterior of a continuous target.

        Args:
            target: The name of a target.
            tried: A move from `list_moves()`, or None for the posterior before any move.

        Returns:
            A `ContinuousPosterior`, or None for a move if `query_after_move` is None.
        """
        if tried is None:
            return self.outcomes.continuous[target]
        return self.query_after_move and self.query_after_move(target, tried)

    @property
    def contradictory(self) -> tuple[str, ...]:
        """The variables that did not move, because the move is impossible given the other evidence."""
        if len(self._possible_columns) == len(self._possible):
            return ()
        moved = {self._moved[column] for column in self._possible_columns}
        return tuple(name for name in dict.fromkeys(self._moved) if name not in moved)

    def causes(self, target: str, most: int | None = None) -> list[Cause]:
        """Rank the moves that benefit a target, or for a reversed target those that harm it.

        Args:
            target: The name of a target.
            most: The maximum number of causes. By default, all are included.

        Returns:
            The causes, strongest first.

        Raises:
            InvalidEvidence: If `target` is not a target.
        """
        columns = self._select_columns(target := self._validate_target(target))
        benefits = self._compute_benefits(target, columns)
        gains = -benefits if target in self.reversed_targets else benefits
        states, row = self.states[target], self._target_rows[target].start + self.outcome_indices[target]
        # In a tie, an observed variable precedes a hidden one that only mediates its effect.
        ranking = np.lexsort((~self._moves.observed[columns], -(gains.round(12) if states else gains)))
        ranking = ranking[gains[ranking] > 0][:most]
        outcome, before = self.outcome(target), float(self._before[row])
        causes = []
        for column, benefit in zip(columns[ranking].tolist(), benefits[ranking].tolist(), strict=True):
            (name, move, observed), after = self._get_tried_move(column), self._after.item(row, column)
            causes.append(Cause(name, benefit, *move, observed, target, outcome, before, after, not states))
        return causes

    def list_displayed_causes(self, target: str, max_count: int | None = None) -> list[Cause]:
        """Return the causes for sentences and plots: `causes`, or if there are none, those of `fallback`.

        Args:
            target: The name of a target.
            max_count: The maximum number of causes. By default, all are included.

        Returns:
            The causes, strongest first.

        Raises:
            InvalidEvidence: If `target` is not a target.
        """
        causes = self.causes(target, max_count)
        return causes if causes or self.fallback is None else self.fallback.causes(target, max_count)

    def format_sentences(self, target: str, most: int = _DEFAULT_CAUSE_COUNT) -> list[str]:
        """Describe one target in plain English.

        Args:
            target: The name of a target.
            most: The maximum number of causes.

        Returns:
            A sentence with the target's risk or mean, and then one per cause.

        Raises:
            InvalidEvidence: If `target` is not a target.
        """
        states = self.states[target := self._validate_target(target)]
        statistic = self._before[self._target_rows[target].start + self.outcome_indices[target]]
        opening = f"The mean of {target} is {format_number(statistic)}."
        if states:
            opening = f"The chance that {target} is {self.outcome(target)} is {format_percent(statistic)}."
        direction = "raise" if (target in self.reversed_targets) == bool(states) else "lower"
        sentences = [cause.sentence for cause in self.list_displayed_causes(target, most)]
        return [opening, *(sentences or [f"No single move would {direction} it."])]

    def to_dict(self) -> dict[str, Any]:
        """Return each target's posterior, state, outcome, effects, causes and contradictory moves, for JSON."""
        contradictory = self.contradictory
        return {
            target: {
                "before": dump_posterior(self.before(target)),
                "state": self.state(target),
                "outcome": self.outcome(target),
                "effects": self[target],
                "causes": [{**cause._asdict(), "sentence": cause.sentence} for cause in self.causes(target)],
                "contradictory": list(contradictory),
            }
            for target in self
        }

    def text(self, most: int = _DEFAULT_CAUSE_COUNT) -> str:
        """Describe every target in plain English.

        Args:
            most: The maximum number of causes per target.

        Returns:
            The sentences, one per line.
        """
        paragraphs = ["\n  ".join(self.format_sentences(target, most)) for target in self]
        return "\n".join([*paragraphs, self._get_note()]).rstrip()

    def __str__(self) -> str:
        return self.text()

    __repr__ = __str__

    def _get_rows(self) -> Iterator[Sequence[object]]:
        for target in self:
            effects, state, columns = self[target], self.state(target), self._select_columns(target)
            benefits = self._compute_benefits(target, columns)
            for index in np.argsort(benefits if target in self.reversed_targets else -benefits, kind="stable"):
                name = self._moved[columns[index]]
                yield target, name, *self._get_move(columns[index]), float(benefits[index]), effects[name], state

    def _count_rows(self) -> int:
        return sum(len(self._select_columns(target)) for target in self)

    def _get_note(self) -> str:
        notes = [verdict.sentence for verdict in self.anomalies.values()]
        if self.contradictory:
            notes.insert(0, f"Not moved, because the other evidence rules it out: {', '.join(self.contradictory)}.")
        return "\n".join(notes)

    @cached_property
    def _moved(self) -> list[str]:
        return [self._names[index] for index in self._moves.variables.tolist()]

    def _get_columns_by_variable(self, target: str) -> dict[str, int]:
        if target not in self._columns_by_target:
            columns = self._select_columns(target).tolist()
            self._columns_by_target[target] = {self._moved[column]: column for column in columns}
        return self._columns_by_target[target]

    def _validate_target(self, target: str) -> str:
        if target not in self._target_rows and (target := to_variable_name(target)) not in self._target_rows:
            raise build_key_error(target, list(self))
        return target

    def _find_mode_index(self, target: str) -> int:
        probabilities = self._before[self._target_rows[target]].tolist()
        threshold, index = max(probabilities) - TIE_TOLERANCE, 0
        while probabilities[index] < threshold:
            index += 1
        return index

    def _get_posterior(self, target: str, column: int | None) -> Any:
        if not (states := self.states[target]):
            return self.compute_mixture(target, None if column is None else self._get_tried_move(column))
        probabilities = self._before if column is None else self._after[:, column]
        return Posterior(zip(states, probabilities[self._target_rows[target]].tolist(), strict=True))

    def _get_move(self, column: int) -> Move:
        states = self.states[self._moved[column]]
        origin, destination = float(self._moves.origins[column]), float(self._moves.destinations[column])
        return Move(states[int(origin)], states[int(destination)]) if states else Move(origin, destination)

    def _get_tried_move(self, column: int) -> TriedMove:
        return TriedMove(self._moved[column], self._get_move(column), bool(self._moves.observed[column]))

    def _select_columns(self, target: str) -> IntArray:
        """Return the column of the move that `target` uses, for each other variable that moved."""
        variables, columns = self._moves.variables, self._possible_columns
        if (index := self._names.index(target)) in self._moved_indices:
            columns = columns[variables[columns] != index]
        if not self._has_alternatives:
            return columns
        benefits = self._compute_benefits(target, columns)
        ranked = columns[np.lexsort((benefits if target in self.reversed_targets else -benefits, variables[columns]))]
        return ranked[np.unique(variables[ranked], return_index=True)[1]]

    def _compute_benefits(self, target: str, columns: IntArray) -> FloatArray:
        """Return the decrease in the outcome's probability, or the increase in the mean, for `columns`."""
        decreases = self._compute_decreases(target, self.outcome_indices[target], columns)
        return decreases if self.states[target] else 0.0 - decreases

    def _compute_decreases(self, target: str, state_index: int, columns: IntArray) -> FloatArray:
        """Return the decrease in the probability of a state of `target`, or in its mean, for `columns`."""
        decreases: FloatArray = self._decreases[self._target_rows[target].start + state_index].take(columns)
        return decreases
