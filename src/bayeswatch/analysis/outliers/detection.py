"""Flagging the rows with a small tail probability under a network, and attributing each to its improbable cells."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Annotated, Any, NamedTuple

import numpy as np
lazy import pandas as pd

from bayeswatch import limits
from bayeswatch.analysis.case_batch import CaseBatch, split_rows
from bayeswatch.analysis.outliers.tail_probability import ReferenceSample
from bayeswatch.analysis.results import RankedResult, to_jsonable
from bayeswatch.array_types import BoolArray, FloatArray
from bayeswatch.errors import Call, InvalidEvidence, TooComplex
from bayeswatch.formatting import format_cell, format_number, format_percent
from bayeswatch.inference.argument_checks import create_rng, validate_integer
from bayeswatch.inference.compiled_network import CompiledNetwork, compile_network, to_gaussian
from bayeswatch.inference.conditional_gaussian.batch_query import compute_row_posteriors
from bayeswatch.inference.evidence import EncodedEvidence
from bayeswatch.inference.evidence_conflicts import build_impossible_error
from bayeswatch.inference.plain_data import AS_NULL, AS_OBJECT, ExtendedFloat, FloatVector
from bayeswatch.inference.predict import UnknownPolicy, iter_batches, open_cases
from bayeswatch.inference.sample import generate_sample_batches
from bayeswatch.model.network import Network

_MIN_SAMPLES = 20_000
_SAMPLES_IN_TAIL = 50
_MAX_ATTRIBUTED_CELLS = 3
_MIN_FIRST_GAIN = 1e-9
_MIN_FURTHER_GAIN = math.log(10)


class CellAttribution(NamedTuple):
    """A cell that is improbable given the other cells of its row."""

    variable: str
    """The name of the cell's variable."""
    value: str | float
    """The cell's state or value."""
    expected: str | float | None
    """The most probable state or the mean given the other cells, or None if no value makes the row possible."""
    log_gain: ExtendedFloat
    """The increase in the row's log-likelihood if `value` is replaced by `expected`."""

    def __str__(self) -> str:
        expected = "" if self.expected is None else f" (expected {format_cell(self.expected)})"
        return f"{self.variable}={format_cell(self.value)}{expected}"


class Outlier(NamedTuple):
    """A flagged row.

    Attributes:
        row: The zero-based index of the row.
        place: The row's location for messages, such as its line in a file or its label in a frame.
        tail_probability: The probability of a case that is at least as improbable.
        log_likelihood: The log-likelihood of the row's observed values.
        blame: The cells that make the row improbable, worst first.
    """

    row: int
    place: str
    tail_probability: float
    log_likelihood: ExtendedFloat
    blame: tuple[Annotated[CellAttribution, AS_OBJECT], ...]


@dataclass(frozen=True, eq=False, repr=False)
class Outliers(RankedResult[Outlier]):
    """The flagged rows, least likely first.

    Attributes:
        entries: One entry per flagged row.
        tail_probability: The tail probability of every row, in the order of the data.
        log_likelihood: The log-likelihood of every row, in the order of the data.
        level: The tail probability at or below which a row is flagged.
        frame: The result of `to_frame()` in the data's library and with its index, if available.
    """

    entries: list[Annotated[Outlier, AS_OBJECT]]
    tail_probability: FloatVector
    log_likelihood: FloatVector
    level: float
    frame: Annotated[Any, AS_NULL] = None

    _columns = ("where", "tail probability", "log-likelihood", "to blame")

    def to_columns(self) -> dict[str, Any]:
        """Return the arrays `tail_probability`, `log_likelihood`, `outlier` and `blame`, with one value per row."""
        return _build_columns(self.entries, self.tail_probability, self.log_likelihood, self.level)

    def to_frame(self) -> Any:
        """Return `to_columns()` as a frame, in the data's library and with its index."""
        return pd.DataFrame(self.to_columns()) if self.frame is None else self.frame

    def to_dict(self, most: int | None = None) -> dict[str, Any]:
        """Convert the result to JSON-compatible data.

        Args:
            most: The maximum number of entries. By default, all are included.

        Returns:
            `level`, the counts `rows` and `flagged`, and the entries under `outliers`.
        """
        counts = {"rows": len(self.tail_probability), "flagged": len(self)}
        return {"level": self.level, **counts, "outliers": to_jsonable(self[:most])}

    def _format_row(self, entry: Outlier) -> Sequence[object]:
        return entry.place, entry.tail_probability, entry.log_likelihood, ", ".join(map(str, entry.blame))

    def _get_note(self) -> str:
        row_count = len(self.tail_probability)
        summary = f"{len(self):,} of {row_count:,} rows are flagged at the {format_percent(self.level)} level"
        return f"{summary}; chance alone would flag up to about {format_number(self.level * row_count, 2)}."


def _build_columns(
    flagged: list[Outlier], tails: FloatArray, log_likelihoods: FloatArray, level: float, first_row: int = 0
) -> dict[str, Any]:
    names = np.full(len(tails), "", object)
    for outlier in flagged:
        names[outlier.row - first_row] = ", ".join(cell.variable for cell in outlier.blame)
    return {"tail_probability": tails, "log_likelihood": log_likelihoods, "outlier": tails <= level, "blame": names}


def outliers(
    net: Network,
    data: Any,
    *,
    level: float = 0.01,
    samples: int | None = None,
    seed: int | None = 0,
    unknown: UnknownPolicy = "raise",
    **reading: Any,
) -> Outliers:
    """Compute each row's tail probability, and find the responsible cells of the rows where it is at most `level`.

    The tail probability is the probability that a sample from the network, with the same missing values, has a
    likelihood no higher than the row's. It is estimated by Monte Carlo, and is 0 only for an impossible row.

    Args:
        net: A network without decisions.
        data: The cases, as a pandas, Polars or Arrow frame or the path of a file or directory. Missing values are
            unobserved.
        level: The tail probability at or below which a row is flagged.
        samples: The number of reference samples. By default it is the larger of 20,000 and 50 / level.
        seed: The seed of the random number generator. It is fixed by default, so that the same data always has the same
            rows flagged.
        unknown: How to treat a value that is not a state: "raise" an error, or treat it as "missing".
        **reading: Options for reading `data`. `missing` lists further missing-value markers, and `ignore` lists columns
            to skip. `encoding`, `separator`, `header` and `decimal` give the format of a text file.

    Returns:
        The flagged rows, and the scores of all rows.

    Raises:
        InvalidEvidence: If an argument is invalid, or the network has a decision.
        InvalidData: If `data` or an option for reading it is invalid.
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    network = compile_network(net)
    if not (isinstance(level, Real) and 0 < level <= 1):
        raise InvalidEvidence(f"level must be a probability above 0, such as 0.01, got {level!r}")
    if samples is None:
        samples = max(_MIN_SAMPLES, round(min(_SAMPLES_IN_TAIL / level, 1e18)))
    if (validate_integer(samples, "samples") + 1) * level < 1:
        raise InvalidEvidence(f"{samples:,} samples cannot resolve a level of {level:g}; take {1 / level:,.0f} or more")
    if samples * len(network.names) > limits.MAX_REFERENCE_CELLS:
        raise TooComplex(
            f"{samples:,} samples of {len(network.names):,} variables are more than {limits.MAX_REFERENCE_CELLS:,} "
            "cells (limits.MAX_REFERENCE_CELLS); choose a higher level, or fewer samples"
        )
    if net.decisions:
        hint = t"query {Call('decide(net).network')}"
        raise InvalidEvidence(t"a row's tail probability depends on the policy for {net.decisions[0]!r}; {hint}")
    cases, rng = open_cases(network.variables, data, unknown, reading), create_rng(seed)
    has_column = np.isin(np.arange(len(network.names)), cases.matched_variables)
    sampled = zip(*generate_sample_batches(EncodedEvidence(network), int(samples), rng), strict=True)
    reference = ReferenceSample(network, CaseBatch(*map(np.hstack, sampled)), has_column, rng)

    flagged, scores, frames = list[Outlier](), [], []
    for batch in iter_batches(cases, "Scoring"):
        rows = CaseBatch(batch.codes, batch.continuous_values)
        log_likelihoods = rows.compute_log_likelihoods(network)
        tails = reference.estimate_tail_probabilities(rows.compute_observed_mask(network), log_likelihoods)
        flagged_rows, start = np.flatnonzero(tails <= level), batch.chunk.start
        attributions = _attribute_cells(net, rows.take_rows(flagged_rows), log_likelihoods[flagged_rows])
        entries = [
            Outlier(start + row, batch.describe_location(row), tails.item(row), log_likelihoods.item(row), cells)
            for row, cells in zip(flagged_rows.tolist(), attributions, strict=True)
        ]
        flagged += entries
        scores.append((tails, log_likelihoods))
        frames.append(cases.build_frame(_build_columns(entries, tails, log_likelihoods, level, start), batch))
    flagged.sort(key=lambda outlier: (outlier.tail_probability, outlier.log_likelihood))
    tails, log_likelihoods = np.hstack(scores)
    return Outliers(flagged, tails, log_likelihoods, float(level), cases.concat_frames(frames))


def _attribute_cells(net: Network, rows: CaseBatch, scores: FloatArray) -> list[tuple[CellAttribution, ...]]:
    """Return each row's worst cell, and up to two more that each lower its likelihood by a factor of ten.

    `scores` are the rows' log-likelihoods. A cell is corrected before the next is sought, because otherwise its
    neighbours would be attributed too.
    """
    network = compile_network(net)
    attributions, row_indices = [list[CellAttribution]() for _ in scores], np.arange(len(scores))
    is_candidate = rows.compute_observed_mask(network)
    for iteration in range(_MAX_ATTRIBUTED_CELLS):
        best_scores, best_values = _find_best_replacements(net, rows, scores, is_candidate)
        # Rounding makes ties exact, so that the first of two equal cells is chosen.
        worst, columns = best_scores.round(9).argmax(axis=0), np.arange(len(row_indices))
        corrected, values, after = rows.take_rows(columns), best_values[worst, columns], best_scores[worst, columns]
        for row in np.flatnonzero((after == -np.inf) & (scores == -np.inf)).tolist():
            error = build_impossible_error(EncodedEvidence.from_batch_row(network, *rows, row))
            for index in network.get_indices(error.conflict):
                attributions[row_indices[row]].append(_build_attribution(network, rows, index, row, None, math.inf))
        is_attributed = after > scores + (_MIN_FURTHER_GAIN if iteration else _MIN_FIRST_GAIN)
        for row, index in zip(columns[is_attributed].tolist(), worst[is_attributed].tolist(), strict=True):
            gain, value = after.item(row) - scores.item(row), values.item(row)
            attributions[row_indices[row]].append(_build_attribution(network, rows, index, row, value, gain))
            (corrected.codes if network.variables[index].states else corrected.continuous_values)[index, row] = value
        is_candidate[worst, columns], best_scores[worst, columns] = False, -np.inf
        may_improve = (best_scores.max(axis=0) > scores + _MIN_FURTHER_GAIN) | (scores == -np.inf)
        if not len(pending := np.flatnonzero(is_attributed & may_improve)):
            break
        rows, row_indices, is_candidate = corrected.take_rows(pending), row_indices[pending], is_candidate[:, pending]
        scores = rows.compute_log_likelihoods(network)
    return list(map(tuple, attributions))


def _build_attribution(
    network: CompiledNetwork, rows: CaseBatch, index: int, row: int, replacement: float | None, log_gain: float
) -> CellAttribution:
    name, states = network.names[index], network.variables[index].states
    if not states:
        return CellAttribution(name, rows.continuous_values.item(index, row), replacement, log_gain)
    expected = None if replacement is None else states[int(replacement)]
    return CellAttribution(name, states[rows.codes[index, row]], expected, log_gain)


def _find_best_replacements(
    net: Network, rows: CaseBatch, log_likelihoods: FloatArray, cells: BoolArray
) -> tuple[FloatArray, FloatArray]:
    """Return, for each of `cells`, its row's log-likelihood with the best replacement, and that replacement."""
    network = compile_network(net)
    best, values = _find_best_states(network, rows, cells & (rows.codes >= 0))
    if not network.continuous:
        return best, values
    gains, means = _solve_from_markov_blanket(net, rows)
    is_solved = cells & np.isfinite(gains) & (log_likelihoods > -np.inf)
    best[is_solved], values[is_solved] = (log_likelihoods + np.where(is_solved, gains, 0))[is_solved], means[is_solved]
    # Any other continuous value is replaced by its posterior mean, in a copy of its row.
    variables, row_indices = np.nonzero(cells & ~is_solved & network.is_continuous[:, None])
    for block in split_rows(network, len(row_indices)):
        cell_index, copies = (variables[block], row_indices[block]), rows.take_rows(row_indices[block])
        targets, target_of_copy = np.unique(cell_index[0], return_inverse=True)
        columns = np.arange(len(cell_index[0]))
        copies.continuous_values[cell_index[0], columns] = np.nan
        moments, reduced_scores = compute_row_posteriors(network, *copies, targets.tolist())
        values[cell_index] = np.where(reduced_scores > -np.inf, moments[2 * target_of_copy, columns], 0)
        copies.continuous_values[cell_index[0], columns] = values[cell_index]
        best[cell_index] = copies.compute_log_likelihoods(network)
    return best, values


def _solve_from_markov_blanket(net: Network, rows: CaseBatch) -> tuple[FloatArray, FloatArray]:
    """Return each continuous cell's log-likelihood gain and best value, in closed form.

    The log-likelihood is quadratic in the value, with slope `gradients` and curvature `precisions`. The results are NaN
    unless the variable's equation and those of its children are fully observed and have noise.
    """
    indices, (gradients, precisions) = compile_network(net).indices, np.zeros((2, *rows.continuous_values.shape))
    with np.errstate(all="ignore"):
        for name in net.continuous:
            family, gaussian = [indices[member] for member in (*net.parents(name), name)], to_gaussian(net.node(name))
            codes, numeric = rows.codes[family[: gaussian.sds.ndim]], family[gaussian.sds.ndim :]
            intercepts, slopes, sds = (array[tuple(codes)] for array in gaussian.arrays)
            sds = np.where((codes >= 0).all(axis=0) & (sds > 0), sds, np.nan)
            weights = np.array([*(-slope / sds for slope in slopes.T), 1 / sds])
            gradients[numeric] -= weights * ((weights * rows.continuous_values[numeric]).sum(axis=0) - intercepts / sds)
            precisions[numeric] += weights**2
        return gradients**2 / precisions / 2, rows.continuous_values + gradients / precisions


def _find_best_states(network: CompiledNetwork, rows: CaseBatch, mask: BoolArray) -> tuple[FloatArray, FloatArray]:
    """Do what `_find_best_replacements` does for the discrete cells in `mask`, by trying every other state."""
    best, states = np.full(rows.codes.shape, -np.inf), np.zeros(rows.codes.shape)
    # Changing a state preserves the row's missingness pattern, and therefore its plan.
    row_indices, variables = np.nonzero(mask.T)
    ends = np.cumsum(network.tables.cardinalities[variables] - 1)
    for block in split_rows(network, total := int(ends[-1]) if len(ends) else 0):
        trials = np.arange(*block.indices(total))
        cells = ends.searchsorted(trials, "right")
        cell_index = variables[cells], row_indices[cells]
        changed = rows.take_rows(cell_index[1])
        others = (rows.codes[cell_index] + ends[cells] - trials) % network.tables.cardinalities[cell_index[0]]
        changed.codes[cell_index[0], np.arange(len(trials))] = others
        scores = changed.compute_log_likelihoods(network)
        np.maximum.at(best, cell_index, scores)
        is_best = scores == best[cell_index]
        states[cell_index[0][is_best], cell_index[1][is_best]] = others[is_best]
    return best, states
