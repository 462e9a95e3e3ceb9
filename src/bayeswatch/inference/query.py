"""Marginal posteriors, and the cost of computing them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from bayeswatch.engine.planner import Plan, QueryKind
from bayeswatch.errors import Argument, InvalidEvidence, TooComplex, suggest_name
from bayeswatch.formatting import format_number
from bayeswatch.inference.decision_checks import find_undetermined, validate_targets
from bayeswatch.inference.evidence import EncodedEvidence, Evidence, encode_evidence
from bayeswatch.inference.exact import compute_log_evidence, compute_marginals, plan_posteriors, solve_or_raise
from bayeswatch.inference.plain_data import PlainResult
from bayeswatch.inference.posteriors import Answer, PackedPosteriors
from bayeswatch.model.network import Network
lazy from bayeswatch.inference.belief_propagation import propagate_beliefs
lazy from bayeswatch.inference.conditional_gaussian.query import GaussianQuery
lazy from bayeswatch.inference.likelihood_weighting import run_likelihood_weighting

METHODS = ("exact", "sampling", "loopy")


def query(
    net: Network,
    targets: str | Iterable[str] | None = None,
    evidence: Evidence | None = None,
    *,
    series: Mapping[str, Any] | None = None,
    as_of: object = None,
    do: Evidence | None = None,
    method: str = "exact",
    samples: int = 100_000,
    seed: int | None = None,
    max_iterations: int = 200,
) -> Answer:
    """Compute the marginal posterior P(target | evidence, do) of each target.

    Args:
        net: The network.
        targets: The names of the variables to query, by default all.
        evidence: The findings by variable name. Each is a state, a number, a set of states, a mapping from state to
            likelihood, a `Between`, or None for unobserved.
        series: Time series by variable name. The verdict of each variable's monitor is entered as evidence.
        as_of: The time at which the monitors evaluate `series`, by default now.
        do: Interventions by variable name. Each is a state, a number, or a mapping from state to probability for a
            stochastic intervention.
        method: The inference method: "exact", "sampling" (likelihood weighting) or "loopy" (loopy belief propagation).
        samples: The number of samples for likelihood weighting.
        seed: The seed of the random number generator. By default the samples differ between calls.
        max_iterations: The maximum number of iterations of loopy belief propagation.

    Returns:
        The posteriors by variable name. Without `targets`, variables that depend on an open decision are omitted.

    Raises:
        InvalidEvidence: If a variable, state or argument is invalid, or a target or finding depends on an open
            decision.
        ImpossibleEvidence: If the evidence has probability zero.
        TooComplex: If the computation would exceed a limit, or no sample is consistent with the evidence.
    """
    encoded = encode_evidence(net, evidence, series, do, as_of=as_of)
    network = encoded.network
    indices = None if targets is None else network.get_indices(targets) or None
    answer = _compute_answer(encoded, method, samples, seed, max_iterations, indices)
    if network.quantities:
        run_query = partial(_compute_answer, encoded, method, samples, seed, max_iterations)
        answer.quantities = partial(_compute_quantities, encoded, answer.posteriors, run_query)
    return answer


def compute_exact_posteriors(encoded: EncodedEvidence, targets: list[int] | None) -> Mapping[str, Any]:
    """Compute the exact marginal posterior of each of `targets`, or of every variable if it is None."""
    network = encoded.network
    if not (network.continuous and encoded.has_continuous(targets)):
        return PackedPosteriors(network.states, network.get_state_slices(targets), compute_marginals(encoded, targets))
    gaussian_query = GaussianQuery(encoded, targets)
    probabilities = solve_or_raise(gaussian_query)
    continuous = gaussian_query.compute_posteriors(targets or network.continuous)
    if len(continuous) == len(network.names if targets is None else targets):
        return continuous
    return PackedPosteriors(network.states, network.get_state_slices(targets), probabilities, continuous)


def _compute_answer(
    encoded: EncodedEvidence, method: str, samples: int, seed: int | None, iterations: int, indices: list[int] | None
) -> Answer:
    if encoded.network.decisions:
        indices = validate_targets(encoded, indices)
    if method == "exact":
        posteriors = compute_exact_posteriors(encoded, indices)
        return Answer(posteriors, encoded.anomalies, partial(compute_log_evidence, encoded), {})
    if method == "sampling":
        return run_likelihood_weighting(encoded, encoded.network.get_state_slices(indices), samples, seed)
    if method != "loopy":
        raise InvalidEvidence(f"there is no method {method!r}; {suggest_name(method, METHODS)}")
    if encoded.has_continuous(indices):
        hint = 'use "exact" or "sampling"'
        raise InvalidEvidence(t"{Argument('method', 'loopy')} takes discrete targets and evidence only; {hint}")
    return propagate_beliefs(encoded, encoded.network.get_state_slices(indices), iterations)


def _compute_quantities(
    encoded: EncodedEvidence, posteriors: Mapping[str, Any], run_query: Callable[[list[int]], Answer]
) -> dict[str, float]:
    """Evaluate the quantities that depend on no open decision. `run_query` supplies what `posteriors` lacks."""
    network, undetermined = encoded.network, set(encoded.network.get_names(find_undetermined(encoded)))
    quantities = {key: terms for key, terms in network.quantities.items() if undetermined.isdisjoint(terms)}
    missing = network.get_indices(name for terms in quantities.values() for name in terms if name not in posteriors)
    others = run_query(missing) if missing else posteriors

    def evaluate_term(name: str, weights: Mapping[str, float] | float) -> float:
        posterior = (posteriors if name in posteriors else others)[name]
        if isinstance(weights, Mapping):
            return float(sum(weight * posterior[state] for state, weight in weights.items()))
        return float(weights * posterior.mean)

    return {key: sum(evaluate_term(*term) for term in terms.items()) for key, terms in quantities.items()}


@dataclass(frozen=True, repr=False)
class QueryPlan(PlainResult):
    """The cost of an exact `query`."""

    feasible: bool
    """Whether the cost is within `limits.MAX_WORK` and `limits.MEMORY_BUDGET`. If not, `query` raises `TooComplex`."""
    work: float
    """The number of multiplications. One core does about 10^9 per second."""
    memory: float
    """The size of the intermediate tables, in bytes."""
    steps: int
    """The number of contraction steps."""
    parts: int
    """The number of target groups that are computed separately."""
    conditioned: tuple[str, ...]
    """The cutset: variables that are conditioned on each state in turn to fit the memory budget."""
    passes: int
    """The number of program runs, one per target group and joint state of its cutset."""
    blocks: int = 0
    """The number of separately solved blocks of continuous variables."""
    components: int = 0
    """The largest number of mixture components of any block."""

    _columns = ("measure", "value")

    def _get_rows(self) -> Sequence[Sequence[object]]:
        continuous = [("continuous blocks", self.blocks), ("most components", format_number(self.components))]
        return [
            ("feasible", "yes" if self.feasible else "no"),
            ("multiplications", format_number(self.work)),
            ("bytes of memory", format_number(self.memory)),
            ("steps", self.steps),
            ("groups of targets", self.parts),
            ("passes", self.passes),
            ("conditioned on", ", ".join(self.conditioned) or "nothing"),
            *(continuous if self.blocks else ()),
        ]


def plan(
    net: Network,
    targets: str | Iterable[str] | None = None,
    evidence: Evidence | None = None,
    *,
    series: Mapping[str, Any] | None = None,
    as_of: object = None,
    do: Evidence | None = None,
) -> QueryPlan:
    """Plan an exact `query` with the same arguments, without running it.

    Args:
        net: The network.
        targets: The names of the variables to query, by default all.
        evidence: The findings by variable name. Each is a state, a number, a set of states, a mapping from state to
            likelihood, a `Between`, or None for unobserved.
        series: Time series by variable name. The verdict of each variable's monitor is entered as evidence.
        as_of: The time at which the monitors evaluate `series`, by default now.
        do: Interventions by variable name. Each is a state, a number, or a mapping from state to probability for a
            stochastic intervention.

    Returns:
        The work and memory that the query needs, and whether they are within the limits.

    Raises:
        InvalidEvidence: If a variable, state or argument is invalid.
    """
    encoded = encode_evidence(net, evidence, series, do, as_of=as_of)
    names = encoded.network.names
    indices = validate_targets(encoded, None if targets is None else encoded.network.get_indices(targets) or None)
    blocks, components, work, memory = 0, 0, 0.0, 0.0
    if encoded.has_continuous(indices):
        discrete_plan = Plan(encoded.network.tables, QueryKind.POSTERIORS, [], math.inf, math.inf)
        with suppress(TooComplex):
            gaussian_query = GaussianQuery(encoded, indices, is_dedicated=True)
            layout = gaussian_query.layout
            blocks, components = len(layout.groups), min(max(layout.scope_sizes.values(), default=1), 2**62)
            layout.check_limits()
            work, memory, discrete_plan = layout.work, layout.memory, gaussian_query.plan_discrete()
    else:
        discrete_plan = plan_posteriors(encoded, indices)
    programs, work, memory = discrete_plan.programs, discrete_plan.work + work, discrete_plan.memory_bytes + memory
    cutset = dict.fromkeys(index for program in programs for index in program.cutset)
    conditioned = tuple(names[index] if index < len(names) else "a step of a wide rule" for index in cutset)
    steps, passes = sum(len(program.steps) for program in programs), sum(program.pass_count for program in programs)
    return QueryPlan(bool(programs), work, memory, steps, len(programs), conditioned, passes, blocks, components)
