"""The outcomes of moves when the targets and the evidence are discrete.

`after` has a row per target state and a column per move. The column of an impossible move is NaN.
"""

import math

import numpy as np

from bayeswatch.analysis.explanation.perturbations import MoveOptions, find_hidden_movable, list_state_moves
from bayeswatch.analysis.explanation.result import MoveArrays, MoveOutcomes
from bayeswatch.array_types import BoolArray, CodeArray, FloatArray, IntArray
from bayeswatch.engine.execution import execute_plan
from bayeswatch.engine.factor_tables import GRADIENT, MARGINAL, SOFT_CODE, SOFT_EVIDENCE
from bayeswatch.engine.instructions import LOG_EVIDENCE
from bayeswatch.engine.numerics import normalise_log_weights
from bayeswatch.engine.parameters import compute_offsets
from bayeswatch.engine.planner import QueryKind
from bayeswatch.engine.pruning import mark_ancestors
from bayeswatch.engine.records import RecordArray
from bayeswatch.inference.evidence import EncodedEvidence
from bayeswatch.inference.exact import compute_marginals
from bayeswatch.jit import kernel

_BATCH_CELLS = 2**22


def compute_discrete_outcomes(encoded: EncodedEvidence, targets: list[int], directions: MoveOptions) -> MoveOutcomes:
    network = encoded.network
    is_small = network.full_network_plan and not network.continuous
    queried = None if is_small else [*targets, *find_hidden_movable(encoded, directions)]
    probabilities = compute_marginals(encoded, queried)
    moves = list_state_moves(encoded, directions, probabilities)
    before = np.concatenate([probabilities[network.state_slices[network.names[target]]] for target in targets])
    after = before[:, None].repeat(len(moves.variables), axis=1)
    is_replaced = moves.observed
    if network.full_network_plan:
        is_replaced = _needs_separate_case(network.tables.cpds.layout, network.tables.values, moves)
    replaced, intervened = is_replaced.nonzero()[0], (~is_replaced).nonzero()[0]
    if len(replaced):
        after[:, replaced] = _evaluate_replacements(encoded, targets, moves, replaced)
    if len(intervened):
        _evaluate_interventions(encoded, targets, moves, intervened, after)
    return MoveOutcomes(moves, before, after, {})


@kernel
def _needs_separate_case(layout: RecordArray, values: FloatArray, moves: MoveArrays) -> BoolArray:
    """Mark the replaced findings, except those on a root: conditioning on a root equals intervening on it."""
    is_separate = moves.observed.copy()
    for move in range(len(is_separate)):
        cpd = layout[moves.variables[move]]
        if cpd.scope_end - cpd.scope_start == 1 and values[cpd.value_start + moves.destinations[move]] > 0:
            is_separate[move] = False
    return is_separate


def _evaluate_replacements(
    encoded: EncodedEvidence, targets: list[int], moves: MoveArrays, columns: IntArray
) -> FloatArray:
    """Evaluate the replaced findings at `columns` of `moves`, each as one case of the same plan."""
    network, variables, destinations = encoded.network, moves.variables[columns], moves.destinations[columns]
    offsets = np.zeros(len(network.tables), np.int64)
    target_offsets = compute_offsets(network.tables.cardinalities[targets])
    offsets[targets] = target_offsets[:-1]
    flags = network.build_generic_flags() if network.full_network_plan else encoded.compute_flags()
    flags[targets] |= MARGINAL
    plan = network.planner.get_plan(flags, QueryKind.POSTERIORS, 1 if network.full_network_plan else len(variables))
    after, batch_size = np.empty((target_offsets[-1], len(variables))), max(1, _BATCH_CELLS // len(flags))
    for start in range(0, len(variables), batch_size):
        batch = slice(start, start + batch_size)
        codes = encoded.codes.repeat(len(variables[batch]), axis=1)
        codes[variables[batch], np.arange(codes.shape[1])] = destinations[batch]
        result = execute_plan(plan, codes, encoded.likelihoods, offsets, len(after))
        after[:, batch] = np.where(result[LOG_EVIDENCE] > -np.inf, result[: len(after)], np.nan)
    return after


def _evaluate_interventions(
    encoded: EncodedEvidence, targets: list[int], moves: MoveArrays, columns: IntArray, after: FloatArray
) -> None:
    """Fill `columns` of `after`. The gradient of P(evidence, target state) covers every intervention."""
    network, tables = encoded.network, encoded.network.tables
    hidden = [(target, len(network.variables[target].states)) for target in targets if encoded.codes[target, 0] < 0]
    if network.full_network_plan:
        flags = network.build_generic_flags(GRADIENT)
    else:
        flags = encoded.compute_flags()
        flags[[target for target, _ in hidden]] |= SOFT_EVIDENCE
        flags[moves.variables[columns]] |= GRADIENT
        # A move of any other variable has no gradient and no effect.
        columns = columns[mark_ancestors(tables.layout, tables.scopes, flags)[moves.variables[columns]]]
    # One case per state of each hidden target. Without one, a single case detects the impossible moves.
    codes, start = encoded.codes.repeat(sum(cardinality for _, cardinality in hidden) or 1, axis=1), 0
    for target, cardinality in hidden:
        codes[target, start : start + cardinality] = range(cardinality)
        start += cardinality
    # Every later explanation reuses a generic plan, which justifies a longer search.
    plan = network.planner.get_plan(flags, QueryKind.INTERVENTIONS, 64 if network.full_network_plan else codes.shape[1])
    log_joints = execute_plan(plan, codes, encoded.likelihoods, tables.state_offsets, network.state_count)
    layout, target_array = tables.cpds.layout, np.array(targets)
    _normalise_joints(log_joints, layout, encoded.codes, encoded.likelihoods, target_array, moves, columns, after)


@kernel
def _normalise_joints(
    log_joints: FloatArray,
    layout: RecordArray,
    codes: CodeArray,
    likelihoods: FloatArray,
    targets: IntArray,
    moves: MoveArrays,
    columns: IntArray,
    after: FloatArray,
) -> None:
    """Write posteriors to `after`. `log_joints` has a row per intervention and a column per hidden target state."""
    buffer = np.empty(len(after))
    for column in columns:
        variable, destination = moves.variables[column], moves.destinations[column]
        move_log_joints = log_joints[layout[variable].state_offset + destination]
        row = case = 0
        is_possible = move_log_joints[0] > -math.inf
        for target in targets:
            cardinality, code = layout[target].cardinality, codes[target, 0]
            if code < 0:
                log_weights = buffer[:cardinality]
                for state in range(cardinality):
                    log_weights[state] = move_log_joints[case + state]
                if code == SOFT_CODE and target != variable:
                    log_weights += np.log(likelihoods[layout[target].state_offset :][:cardinality])
                is_possible = normalise_log_weights(log_weights) > -math.inf and (is_possible or case == 0)
                for state in range(cardinality):
                    after[row + state, column] = math.exp(log_weights[state])
                case += cardinality
            if target == variable:
                for state in range(cardinality):
                    after[row + state, column] = state == destination
            row += cardinality
        for row in range(0 if is_possible else len(after)):
            after[row, column] = np.nan
