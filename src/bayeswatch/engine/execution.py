"""Executing a plan without underflow.

Every table and every gradient of a plan holds probabilities, so nothing overflows, and a cell that underflows changes a
total by less than 1e-308. Plans therefore run in linear space without rescaling, and a case whose total approaches that
size is run again in log space. Rescaling would not suffice: it loses a state that 400 findings make improbable and one
more finding makes certain.
"""

import math
from collections.abc import Iterator
from typing import NoReturn

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import CodeArray, FloatArray, IntArray
from bayeswatch.engine.factor_tables import FAMILY, FlagArray
from bayeswatch.engine.instructions import LOG_EVIDENCE, MIN_ROOT_LOG
from bayeswatch.engine.planner import Plan, Planner, QueryKind
from bayeswatch.engine.runtime.interpreter import run_steps
from bayeswatch.engine.runtime.scheduler import MIN_LANES, NO_CASE_TABLES, Program, RunInputs, get_arena, run_program
from bayeswatch.engine.runtime.traceback import trace_states
from bayeswatch.errors import Argument, TooComplex

LOG_UNDERFLOW_THRESHOLD = math.log(1e-200)
"""A case whose log total is below this is run again in log space."""
_BATCH_CELLS = 2**20
_NO_UNIFORMS = np.zeros((0, 0))


def execute_plan(
    plan: Plan,
    codes: CodeArray,
    likelihoods: FloatArray,
    output_offsets: IntArray,
    row_count: int,
    case_log_tables: FloatArray = NO_CASE_TABLES,
) -> FloatArray:
    """Return a column per case, with `row_count` rows of outputs and then the rows `MIN_ROOT_LOG` and `LOG_EVIDENCE`.

    `RunInputs` describes the other arrays.
    """
    programs = plan.programs or _raise_too_complex(plan)
    program, case_count = programs[0], codes.shape[1]
    arrays = plan.tables.values, codes, likelihoods, output_offsets, case_log_tables
    is_intervention = plan.query_kind is QueryKind.INTERVENTIONS
    if len(programs) == 1 and case_count < MIN_LANES and not (program.large_steps or program.cutset or is_intervention):
        # The fast path for small queries, whose time is mostly Python overhead.
        arena, result = get_arena(program.arena_size), np.zeros((row_count + 2, case_count))
        min_root_log = run_steps(program.steps, program.axes, *arrays, arena, result, 0, case_count, 1, False)
        if min_root_log > LOG_UNDERFLOW_THRESHOLD:
            return result
    else:
        result = _run_plan(plan, RunInputs(*arrays), row_count, log_space=False)
    underflowed = result[MIN_ROOT_LOG] < LOG_UNDERFLOW_THRESHOLD
    if is_intervention:
        # These cases are the terms of one sum, so only the largest needs to be precise.
        underflowed[:] = underflowed.all()
    if underflowed.any():
        inputs = RunInputs(*arrays).select_cases(np.flatnonzero(underflowed))
        result[:, underflowed] = _run_plan(plan, inputs, row_count, log_space=True)
    return result


def compute_family_posterior(
    planner: Planner, variable: int, flags: FlagArray, codes: CodeArray, likelihoods: FloatArray
) -> FloatArray:
    """Return P(parents, `variable` | one case), shaped as the CPT. It is all zeros if the case is impossible."""
    table, flags = planner.tables.tables[variable], flags.copy()
    flags[variable] |= FAMILY
    result = execute_plan(planner.get_plan(flags), codes, likelihoods, np.zeros(len(flags), np.int64), table.size)[:, 0]
    return np.reshape(result[: table.size] * (result[LOG_EVIDENCE] > -math.inf), table.shape)


def find_map_states(
    plan: Plan, codes: CodeArray, likelihoods: FloatArray, case_log_tables: FloatArray = NO_CASE_TABLES
) -> tuple[CodeArray, FloatArray]:
    """Return `codes` with the MAP states of the maximised variables filled in, and each case's log probability."""
    (program,) = plan.programs or _raise_too_complex(plan)
    inputs = RunInputs(plan.tables.values, codes.copy(), likelihoods, plan.tables.state_offsets, case_log_tables)
    for case in range(codes.shape[1] if program.cutset else 0):
        best_pass = np.argmax(_compute_pass_log_weights(plan, program, inputs, case))
        inputs.codes[program.cutset, case] = _decode_cutset_states(plan, program, best_pass)
    states = _initialise_states(plan, inputs.codes)
    return states, _run_and_trace(program, inputs, states, _NO_UNIFORMS)


def sample_posterior_states(
    plan: Plan,
    codes: CodeArray,
    likelihoods: FloatArray,
    sample_count: int,
    rng: np.random.Generator,
    case_log_tables: FloatArray = NO_CASE_TABLES,
) -> CodeArray:
    """Sample the plan's variables from the posterior of one possible case. The result has a column per sample."""
    (program,) = plan.programs or _raise_too_complex(plan)
    inputs = RunInputs(plan.tables.values, codes.copy(), likelihoods, plan.tables.state_offsets, case_log_tables)
    states = np.repeat(_initialise_states(plan, codes), sample_count, axis=1)
    pass_counts = np.array([sample_count])
    if program.cutset:
        log_weights = _compute_pass_log_weights(plan, program, inputs, 0)
        pass_counts = rng.multinomial(sample_count, np.exp(log_weights - np.logaddexp.reduce(log_weights)))
    first = 0
    for pass_index in np.flatnonzero(pass_counts):
        count = int(pass_counts[pass_index])
        if program.cutset:
            inputs.codes[program.cutset, 0] = _decode_cutset_states(plan, program, pass_index)
            states[program.cutset, first : first + count] = inputs.codes[program.cutset]
        _run_and_trace(program, inputs, states, rng.random((len(program.traceback_steps), count)), first)
        first += count
    return np.take(states, rng.permutation(sample_count), axis=1) if program.cutset else states


def sample_states_per_case(
    plan: Plan, codes: CodeArray, sample_count: int, rng: np.random.Generator, log_tables: FloatArray = NO_CASE_TABLES
) -> CodeArray:
    """Sample the posteriors of several possible cases, with one forward pass per case.

    `log_tables` is `RunInputs.case_log_tables`. The result is shaped `(samples, variables, cases)`.
    """
    case_count = codes.shape[1]
    inputs = RunInputs(plan.tables.values, codes, np.zeros(0), plan.tables.state_offsets, log_tables)
    states, remaining = np.repeat(_initialise_states(plan, codes)[None], sample_count, axis=0), np.arange(case_count)
    if case_count > 1 and plan.programs and not (program := plan.programs[0]).cutset:
        steps, result = program.traceback_steps, np.zeros((2, case_count))
        uniforms = rng.random((case_count, sample_count, len(steps)))

        def trace_lanes(arena: FloatArray, first: int, lanes: int, log_space: bool) -> None:
            for sample, block in enumerate(np.ascontiguousarray(uniforms[first : first + lanes].transpose(1, 2, 0))):
                trace_states(steps, program.axes, arena, lanes, states[sample], first, lanes, block, log_space)

        run_program(program, inputs, result, False, trace_lanes)
        remaining = np.flatnonzero(result[MIN_ROOT_LOG] < LOG_UNDERFLOW_THRESHOLD)
    for case in remaining:
        _, case_codes, likelihoods, _, case_tables = inputs.select_cases(np.array([case]))
        states[:, :, case] = sample_posterior_states(plan, case_codes, likelihoods, sample_count, rng, case_tables).T
    return states


def _raise_too_complex(plan: Plan) -> NoReturn:
    if math.isinf(plan.work):
        cost = "tables of more than 10^18 cells"
    elif plan.work > limits.MAX_WORK:
        cost = f"at least {plan.work:.1e} multiplications, and the limit is {limits.MAX_WORK:.1e} (limits.MAX_WORK)"
    else:
        cost = f"{plan.memory_bytes:,.0f} bytes, and the budget is {limits.MEMORY_BUDGET:,} (limits.MEMORY_BUDGET)"
    hint = t"query fewer variables, or observe more of them"
    if plan.query_kind is QueryKind.POSTERIORS:
        hint += t", or approximate the query with {Argument('method', 'sampling')} or {Argument('method', 'loopy')}"
    raise TooComplex(t"an exact answer needs {cost}; {hint}")


def _initialise_states(plan: Plan, codes: CodeArray) -> CodeArray:
    """Return the states before the traceback. A one-state variable has no axis, so no step would choose its state."""
    states = codes.copy()
    states[plan.tables.cardinalities == 1] = 0
    return states


def _allocate_result(plan: Plan, row_count: int, case_count: int) -> FloatArray:
    result = np.zeros((row_count + 2, case_count))
    if plan.query_kind is QueryKind.INTERVENTIONS:
        result[:row_count] = -np.inf
    return result


def _run_plan(plan: Plan, inputs: RunInputs, row_count: int, log_space: bool) -> FloatArray:
    def run_group(program: Program) -> FloatArray:
        cases = range(inputs.codes.shape[1])
        if program.cutset:
            by_case = (_run_passes(plan, program, inputs, case, row_count, log_space) for case in cases)
            return np.column_stack([_mix_passes(plan, pass_results, row_count) for pass_results in by_case])
        group_result = _allocate_result(plan, row_count, len(cases))
        run_program(program, inputs, group_result, log_space)
        return group_result

    result = run_group(plan.programs[0])
    for group_result in map(run_group, plan.programs[1:]):
        result[:row_count] += group_result[:row_count]
        np.minimum(result[row_count:], group_result[row_count:], out=result[row_count:])
    return result


def _decode_cutset_states(plan: Plan, program: Program, passes: IntArray | np.intp) -> IntArray:
    return np.array(np.unravel_index(passes, plan.tables.cardinalities[program.cutset].tolist()))


def _run_passes(
    plan: Plan, program: Program, inputs: RunInputs, case: int, row_count: int, log_space: bool
) -> Iterator[FloatArray]:
    """Yield the results of one case in batches, with a column per joint state of the cutset."""
    batch_size = max(1, _BATCH_CELLS // (row_count + len(inputs.codes) + len(inputs.case_log_tables)))
    for first in range(0, program.pass_count, batch_size):
        passes = np.arange(first, min(first + batch_size, program.pass_count))
        pass_inputs = inputs.select_cases(np.full(len(passes), case))
        pass_inputs.codes[program.cutset] = _decode_cutset_states(plan, program, passes)
        result = _allocate_result(plan, row_count, len(passes))
        run_program(program, pass_inputs, result, log_space)
        yield result


def _mix_passes(plan: Plan, pass_results: Iterator[FloatArray], row_count: int) -> FloatArray:
    """Return the result of one case with the cutset summed out, from the batches that `_run_passes` yields."""
    mixed, log_total = _allocate_result(plan, row_count, 1)[:, 0], -math.inf
    outputs = mixed[:row_count]
    for result in pass_results:
        previous, log_total = log_total, np.logaddexp.reduce(result[LOG_EVIDENCE], initial=log_total)
        if plan.query_kind is QueryKind.INTERVENTIONS:
            outputs[:] = np.logaddexp(outputs, np.logaddexp.reduce(result[:row_count], axis=1))
        elif log_total > -math.inf:
            weights = np.exp(result[LOG_EVIDENCE] - log_total)
            outputs[:] = outputs * math.exp(previous - log_total) + result[:row_count] @ weights
    mixed[row_count:] = log_total
    return mixed


def _compute_pass_log_weights(plan: Plan, program: Program, inputs: RunInputs, case: int) -> FloatArray:
    for log_space in (False, True):
        results = _run_passes(plan, program, inputs, case, 0, log_space)
        log_weights = np.concatenate([result[LOG_EVIDENCE] for result in results])
        if log_weights.max() > LOG_UNDERFLOW_THRESHOLD:
            break
    return log_weights


def _run_and_trace(
    program: Program, inputs: RunInputs, states: CodeArray, uniforms: FloatArray, first_sample: int = 0
) -> FloatArray:
    """Run the forward pass and the traceback into `states`, and return each case's log total.

    With `_NO_UNIFORMS`, each case gets its MAP states. Otherwise the only case gets a sample per column of `uniforms`,
    in the columns from `first_sample` on.
    """

    def trace_lanes(arena: FloatArray, first_case: int, lanes: int, log_space: bool) -> None:
        first, count = (first_case, lanes) if uniforms is _NO_UNIFORMS else (first_sample, uniforms.shape[1])
        trace_states(program.traceback_steps, program.axes, arena, lanes, states, first, count, uniforms, log_space)

    for log_space in (False, True):
        result = np.zeros((2, inputs.codes.shape[1]))
        run_program(program, inputs, result, log_space, trace_lanes)
        if result[MIN_ROOT_LOG].min() > LOG_UNDERFLOW_THRESHOLD:
            break
    return np.asarray(result[LOG_EVIDENCE])
