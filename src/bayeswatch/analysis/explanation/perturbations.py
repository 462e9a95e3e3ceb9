"""Listing moves, the single-variable perturbations of an explanation."""

from typing import Any, NamedTuple

import numpy as np

from bayeswatch.analysis.explanation.result import MoveArrays, TriedMove
from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.records import RecordArray
from bayeswatch.inference.evidence import EncodedEvidence, Evidence
from bayeswatch.inference.posteriors import TIE_TOLERANCE
from bayeswatch.inference.query import query
from bayeswatch.jit import kernel
from bayeswatch.model.network import Network

UNDIRECTED = 2
"""The sign of a variable that tries each of its other states, or both directions if it is continuous."""


class MoveOptions(NamedTuple):
    """The direction and distance in which each variable moves."""

    signs: IntArray
    """Per variable: 1 towards its last state, -1 towards its first, 0 for no move, or `UNDIRECTED`."""
    to_end: bool


def find_hidden_movable(encoded: EncodedEvidence, directions: MoveOptions) -> list[int]:
    """Return the unobserved variables that may move, whose posteriors `list_state_moves` reads."""
    layout = encoded.network.tables.cpds.layout[: len(directions.signs)]
    has_parents = layout["scope_end"] - layout["scope_start"] > 1
    return np.flatnonzero(directions.signs * has_parents * (encoded.codes[: len(layout), 0] < 0)).tolist()


def list_state_moves(encoded: EncodedEvidence, directions: MoveOptions, posteriors: FloatArray) -> MoveArrays:
    """List the moves from each observed state, and from the mode of each hidden variable with parents."""
    layout = encoded.network.tables.cpds.layout
    rows = _list_moves(layout, encoded.codes, posteriors, directions.signs, bool(directions.to_end))
    return MoveArrays(rows[0], rows[1], rows[2], rows[3].astype(np.bool_))


def query_after_move(net: Network, findings: Evidence, target: str, tried: TriedMove) -> Any:
    """Compute the posterior of `target` given `findings`, after one move."""
    move = {tried.variable: tried.move.to_state}
    others = {name: value for name, value in findings.items() if name != tried.variable}
    return (query(net, target, others | move) if tried.observed else query(net, target, others, do=move))[target]


@kernel
def _list_moves(
    layout: RecordArray, codes: CodeArray, posteriors: FloatArray, signs: IntArray, to_end: bool
) -> IntArray:
    """Return the four fields of `MoveArrays` as rows."""
    capacity = 0
    for variable in range(len(signs)):
        capacity += layout[variable].cardinality if signs[variable] == UNDIRECTED else 1
    rows, count = np.empty((4, capacity), np.int64), 0
    for variable in range(len(signs)):
        cpd, origin, sign = layout[variable], int(codes[variable, 0]), signs[variable]
        cardinality, start = cpd.cardinality, cpd.state_offset
        is_observed, has_parents = origin >= 0, cpd.scope_end - cpd.scope_start > 1
        if not (sign and (is_observed or has_parents)):
            continue
        if not is_observed:
            origin, highest = 0, 0.0
            for state in range(cardinality):
                highest = max(highest, posteriors[start + state])
            while posteriors[start + origin] < highest - TIE_TOLERANCE:
                origin += 1
        first, last = 0, cardinality - 1
        if sign != UNDIRECTED:
            end = last if sign > 0 else first
            first = last = end if to_end or origin == end else origin + sign
        for destination in range(first, last + 1):
            if destination != origin:
                rows[0, count], rows[1, count], rows[2, count] = variable, origin, destination
                rows[3, count] = is_observed
                count += 1
    return rows[:, :count].copy()
