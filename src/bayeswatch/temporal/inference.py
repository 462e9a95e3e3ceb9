"""Filtering, smoothing, likelihoods and Viterbi paths of complete sequences."""

from typing import Any

from bayeswatch.array_types import FloatArray
from bayeswatch.data.case_reader import build_categorical
from bayeswatch.data.tables.base import Frame
from bayeswatch.errors import InvalidEvidence
from bayeswatch.inference.argument_checks import validate_integer
from bayeswatch.model.dynamic_network import DynamicNetwork
from bayeswatch.temporal.query import Method, QueryMode, Seed, SequenceQuery, validate_sampling_options
from bayeswatch.temporal.sequence_data.sequences import SequenceTable
from bayeswatch.temporal.solver import get_solver
from bayeswatch.temporal.targets import Targets, build_target_columns, get_target_indices, validate_targets


def track(
    dbn: DynamicNetwork,
    data: object,
    targets: Targets = None,
    *,
    smooth: bool = False,
    ahead: int = 0,
    sequence: str | None = None,
    method: Method = "exact",
    samples: int | None = None,
    seed: Seed = None,
    **reading: Any,
) -> Frame:
    """Return the filtered or smoothed posteriors of a dynamic network at each step, and optionally forecasts.

    Unlike `predict`, this uses a target's column as evidence, unless `ignore` names it.

    Args:
        dbn: The dynamic network.
        data: A frame or file whose rows are consecutive steps, earliest first, or a list with a frame per sequence. Any
            value may be missing, and a variable may have no column.
        targets: The names of variables and quantities. The default is all of them.
        smooth: Whether to condition each step on all observations of its sequence, instead of only on those up to it.
        ahead: The number of steps to forecast after each sequence.
        sequence: The column or index level that identifies each row's sequence.
        method: "exact", or "sampling" for a particle filter, which a long sequence of a switching model needs.
        samples: The number of hypotheses that "sampling" keeps, by default 1,000.
        seed: An integer or a NumPy generator, which makes "sampling" repeatable.
        **reading: How `data` is read. `every` is the length of a step, such as "1D" or 7, from which skipped steps are
            counted, or "row" to take each row as the next step whatever its time. `time_format` is the strptime format
            of ambiguous dates. `ignore`, `unknown`, `missing`, `encoding`, `separator`, `header` and `decimal` are as
            for `predict`.

    Returns:
        A frame with the rows of `data` and then the forecasts. It has the columns "v=state" for a discrete target,
        "v.mean" and "v.sd" for a continuous one, and one column for a quantity. For several sequences, the sequence and
        the step come first.

    Raises:
        InvalidNetwork: `dbn` is not a dynamic network.
        InvalidEvidence: A target or an option is invalid.
        InvalidData: `data` cannot be read, or its times are not consistent with its steps.
        ImpossibleEvidence: The observations of a row have probability zero.
        TooComplex: The query exceeds a limit in `bayeswatch.limits`.
    """
    solver, sampling = get_solver(dbn), validate_sampling_options(method, samples, seed)
    compiled = solver.compiled
    names, ahead = validate_targets(compiled, targets), validate_integer(ahead, "ahead", 0)
    table = SequenceTable(compiled.variables, compiled.static, data, sequence, ahead, reading)
    mode = QueryMode.SMOOTH if smooth else QueryMode.FILTER
    query = SequenceQuery(table.observations, compiled.values, mode, sampling)
    table.check_possible(solver.solve_query(query, get_target_indices(compiled, names, len(query))))
    single_posterior = query.posteriors.get(compiled.positions.get(names[0], -1)) if len(names) == 1 else None
    return table.build_float_frame(build_target_columns(compiled, names, query.posteriors), single_posterior)


def sequence_log_likelihood(
    dbn: DynamicNetwork,
    data: object,
    *,
    by_step: bool = False,
    sequence: str | None = None,
    method: Method = "exact",
    samples: int | None = None,
    seed: Seed = None,
    **reading: Any,
) -> FloatArray:
    """Return the natural logarithm of the probability or density of each sequence's observations.

    Args:
        dbn: The dynamic network.
        data: The sequences, as for `track`.
        by_step: Whether to return instead the log-likelihood of each row, given the earlier rows of its sequence.
        sequence: The column or index level that identifies each row's sequence.
        method: "exact" or "sampling", as for `track`.
        samples: The number of hypotheses that "sampling" keeps, by default 1,000.
        seed: An integer or a NumPy generator, which makes "sampling" repeatable.
        **reading: `every`, `time_format`, `ignore`, `unknown`, `missing`, `encoding`, `separator`, `header` and
            `decimal`, as for `track`.

    Returns:
        A value per sequence, in the order of their first rows, or a value per row. Impossible observations give `-inf`.

    Raises:
        InvalidNetwork: `dbn` is not a dynamic network.
        InvalidEvidence: An option is invalid.
        InvalidData: `data` cannot be read, or its times are not consistent with its steps.
        TooComplex: The query exceeds a limit in `bayeswatch.limits`.
    """
    solver, sampling = get_solver(dbn), validate_sampling_options(method, samples, seed)
    table = SequenceTable(solver.compiled.variables, solver.compiled.static, data, sequence, 0, reading)
    query = SequenceQuery(table.observations, solver.compiled.values, QueryMode.FILTER, sampling)
    log_likelihoods = solver.solve_query(query, (), "Scoring").log_likelihoods
    return log_likelihoods[table.grouping.positions] if by_step else table.grouping.sum_by_sequence(log_likelihoods)


def most_probable_sequence(
    dbn: DynamicNetwork,
    data: object,
    targets: Targets = None,
    *,
    sequence: str | None = None,
    method: Method = "exact",
    samples: int | None = None,
    seed: Seed = None,
    **reading: Any,
) -> Frame:
    """Return the targets' states along the Viterbi path: the most probable joint sequence of the discrete variables.

    A missing value of a variable that has no children and is not a target is summed out, so it does not bias the path.

    Args:
        dbn: The dynamic network.
        data: The sequences, as for `track`.
        targets: The names of variables. The default is the static variables and those on which a later step depends.
        sequence: The column or index level that identifies each row's sequence.
        method: "exact", or "sampling" for the best path among those that a particle filter keeps.
        samples: The number of hypotheses that "sampling" keeps, by default 1,000.
        seed: An integer or a NumPy generator, which makes "sampling" repeatable.
        **reading: `every`, `time_format`, `ignore`, `unknown`, `missing`, `encoding`, `separator`, `header` and
            `decimal`, as for `track`.

    Returns:
        A frame with a row per row of `data` and a column per target. A continuous target has its posterior mean, given
        the discrete targets' states. For several sequences, the sequence and the step come first.

    Raises:
        InvalidNetwork: `dbn` is not a dynamic network.
        InvalidEvidence: A target is unknown or is a quantity, or an option is invalid.
        InvalidData: `data` cannot be read, or its times are not consistent with its steps.
        ImpossibleEvidence: The observations of a row have probability zero.
        TooComplex: The query exceeds a limit in `bayeswatch.limits`.
    """
    solver, sampling = get_solver(dbn), validate_sampling_options(method, samples, seed)
    compiled, variables = solver.compiled, solver.compiled.variables
    names = validate_targets(compiled, dbn.forward_interface or dbn.variables if targets is None else targets)
    for name in names:
        if name not in compiled.positions:
            raise InvalidEvidence(f"{name!r} is a quantity, which has no states; target its variables, or use track")
    table = SequenceTable(variables, compiled.static, data, sequence, 0, reading)
    viterbi = SequenceQuery(table.observations, compiled.values, QueryMode.MAXIMISE, sampling)
    indices, columns = get_target_indices(compiled, names, len(viterbi)), dict[str, Any].fromkeys(names)
    if discrete := [index for index in indices if compiled.cardinalities[index]]:
        table.check_possible(solver.solve_query(viterbi, discrete))
        for index, path in viterbi.paths.items():
            columns[variables[index].name] = build_categorical(variables[index], path)
    if continuous := [index for index in indices if not compiled.cardinalities[index]]:
        codes = table.observations.codes.copy()
        for index, path in viterbi.paths.items():
            codes[index] = path
        smoothing = SequenceQuery(table.observations._replace(codes=codes), compiled.values, QueryMode.SMOOTH, sampling)
        table.check_possible(solver.solve_query(smoothing, continuous))
        columns |= {variables[index].name: means for index, (means, _) in smoothing.posteriors.items()}
    return table.build_frame(columns)
