"""Exact sampling from a network's prior or posterior."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from bayeswatch import limits
from bayeswatch.array_types import FloatArray
from bayeswatch.engine.execution import sample_posterior_states
from bayeswatch.engine.factor_tables import INTERVENED
from bayeswatch.engine.forward_sampling import NO_VALUES, get_sample_block_size, sample_forward
from bayeswatch.engine.planner import QueryKind
from bayeswatch.engine.pruning import mark_ancestors
from bayeswatch.errors import TooComplex
from bayeswatch.inference.argument_checks import create_rng, validate_integer
from bayeswatch.inference.decision_checks import validate_targets
from bayeswatch.inference.evidence import EncodedEvidence, Evidence, encode_evidence
from bayeswatch.inference.exact import compute_marginals, solve_or_raise
from bayeswatch.model.network import Network
from bayeswatch.progress import report_progress
lazy from bayeswatch.data.case_reader import build_categorical_frame
lazy from bayeswatch.inference.conditional_gaussian.query import GaussianQuery
lazy from bayeswatch.inference.conditional_gaussian.sampling import PosteriorSampler

_BATCH_CELLS = 2**22
_BYTES_PER_FLOAT = 8


def sample(
    net: Network,
    n: int,
    evidence: Evidence | None = None,
    *,
    series: Mapping[str, Any] | None = None,
    as_of: object = None,
    do: Evidence | None = None,
    seed: int | None = None,
) -> pd.DataFrame:
    """Generate exact, independent samples from P(variables | evidence, do).

    Args:
        net: The network.
        n: The number of samples.
        evidence: The findings by variable name. Each is a state, a number, a set of states, a mapping from state to
            likelihood, a `Between`, or None for unobserved.
        series: Time series by variable name. The verdict of each variable's monitor is entered as evidence.
        as_of: The time at which the monitors evaluate `series`, by default now.
        do: Interventions by variable name. Each is a state, a number, or a mapping from state to probability for a
            stochastic intervention.
        seed: The seed of the random number generator. By default the samples differ between calls.

    Returns:
        A pandas frame with a row per sample, and a categorical or float column per variable. Variables that depend on
        an open decision are omitted.

    Raises:
        InvalidEvidence: If a variable, state or argument is invalid.
        ImpossibleEvidence: If the evidence has probability zero.
        TooComplex: If the frame would exceed `limits.MAX_SAMPLE_CELLS`, or the computation another limit.
    """
    encoded, n = encode_evidence(net, evidence, series, do, as_of=as_of), validate_integer(n, "n", 0)
    max_cells = limits.MAX_SAMPLE_CELLS // (_BYTES_PER_FLOAT if encoded.network.continuous else 1)
    if n * len(net.variables) > max_cells:
        raise TooComplex(
            f"{n:,} cases of {len(net.variables):,} variables are more than the {max_cells:,} cells that "
            "one frame may have; generate them in batches with sample_batches"
        )
    columns = validate_targets(encoded, None)
    batches = list(generate_sample_batches(encoded, n, create_rng(seed)))
    return _build_frame(encoded, columns, *(map(np.hstack, zip(*batches, strict=True)) if batches[1:] else batches[0]))


def sample_batches(
    net: Network,
    n: int,
    evidence: Evidence | None = None,
    *,
    series: Mapping[str, Any] | None = None,
    as_of: object = None,
    do: Evidence | None = None,
    seed: int | None = None,
) -> Iterator[pd.DataFrame]:
    """Generate the samples of `sample` in batches, in memory that does not grow with `n`.

    Args:
        net: The network.
        n: The total number of samples.
        evidence: The findings by variable name. Each is a state, a number, a set of states, a mapping from state to
            likelihood, a `Between`, or None for unobserved.
        series: Time series by variable name. The verdict of each variable's monitor is entered as evidence.
        as_of: The time at which the monitors evaluate `series`, by default now.
        do: Interventions by variable name. Each is a state, a number, or a mapping from state to probability for a
            stochastic intervention.
        seed: The seed of the random number generator. By default the samples differ between calls.

    Returns:
        An iterator over pandas frames.

    Raises:
        InvalidEvidence: If a variable, state or argument is invalid.
        ImpossibleEvidence: If the evidence has probability zero.
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    encoded = encode_evidence(net, evidence, series, do, as_of=as_of)
    columns = validate_targets(encoded, None)
    batches = generate_sample_batches(encoded, validate_integer(n, "n", 0), create_rng(seed))
    return (_build_frame(encoded, columns, *batch) for batch in batches)


def _build_frame(encoded: EncodedEvidence, columns: list[int] | None, codes: Any, values: Any) -> pd.DataFrame:
    frame = build_categorical_frame(encoded.network.variables, codes, values)
    return frame if columns is None else frame.iloc[:, columns]


def generate_sample_batches(
    encoded: EncodedEvidence, n: int, rng: np.random.Generator
) -> Iterator[tuple[NDArray[Any], FloatArray]]:
    """Yield state codes and continuous values, each shaped (variables, samples).

    The values have no rows if the network is discrete. The ancestors of the evidence are sampled backwards through the
    contraction tree, and the other variables by forward sampling.
    """
    network, tables = encoded.network, encoded.network.tables
    flags = encoded.compute_flags()
    plan = sampler = None
    if network.continuous:
        solve_or_raise(query := GaussianQuery(encoded, [], is_dedicated=True))
        sampler = PosteriorSampler(query)
        flags = sampler.flags
    presampled = mark_ancestors(tables.layout, tables.scopes, flags)
    presampled[list(network.continuous)] = True
    forward = network.order[~presampled[network.order]]
    if not sampler and (presampled & (flags & INTERVENED == 0)).any():
        compute_marginals(encoded, [])  # Raises an error for impossible evidence.
        plan = network.planner.get_plan(flags, QueryKind.ASSIGNMENTS)
    code_dtype = np.min_scalar_type(-int(tables.cardinalities[: len(network.names)].max()) - 2)
    block_size = get_sample_block_size(len(tables))
    batch_size = max(block_size, _BATCH_CELLS // len(tables))
    with report_progress("Sampling", n) as advance:
        for batch_start in range(0, max(n, 1), batch_size):
            batch = np.empty((len(network.names), min(batch_size, n - batch_start)), code_dtype)
            codes = np.broadcast_to(encoded.codes, (len(tables), batch.shape[1]))
            if plan is not None:
                codes = sample_posterior_states(plan, encoded.codes, encoded.likelihoods, batch.shape[1], rng)
            elif sampler:
                codes = sampler.sample_states(batch.shape[1], rng)
            for start in range(0, batch.shape[1], block_size):
                states = np.empty((len(tables), min(block_size, batch.shape[1] - start)), np.int32)
                states[presampled] = codes[presampled, start : start + block_size]
                uniforms = rng.random((len(forward), states.shape[1]))
                sample_forward(tables.cdfs, forward, uniforms, states, NO_VALUES)
                batch[:, start : start + block_size] = states[: len(batch)]
            values = sampler.sample_values(batch.astype(np.int32), rng) if sampler else np.zeros((0, batch.shape[1]))
            advance(batch.shape[1])
            yield batch, values
