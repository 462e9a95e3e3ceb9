"""Solving an influence diagram by backward induction."""

from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from bayeswatch.array_types import BoolArray, FloatArray, IntArray
from bayeswatch.decisions.cooper_transform import ChanceNetwork, UtilityEvaluator, build_chance_network
from bayeswatch.decisions.decision_order import DecisionSchedule, DecisionStage, build_schedule
from bayeswatch.decisions.strategy import Policy, Strategy
from bayeswatch.engine.factor_tables import SOFT_CODE, UNOBSERVED
from bayeswatch.errors import InvalidEvidence, InvalidNetwork
from bayeswatch.inference.evidence import EncodedEvidence, Evidence, encode_evidence, is_missing_value
from bayeswatch.jit import kernel
from bayeswatch.model.network import Network, validate_network
from bayeswatch.model.node import Node
from bayeswatch.progress import check_cancelled

RELATIVE_TOLERANCE = 1e-12
_MAX_CACHED_PROBLEMS = 16


class StagePolicy(NamedTuple):
    """The best option for each joint state of a stage's information parents, and whether that state is possible."""

    stage: DecisionStage
    options: IntArray
    is_possible: BoolArray


class InductionResult(NamedTuple):
    policies: list[StagePolicy]
    expected_utility: float
    option_utilities: FloatArray
    """The expected gain and loss of each option of the first open decision, excluding `constant_utility`."""
    constant_utility: float
    """The expected utility that no decision affects."""
    utility_magnitude: float
    """The expected absolute utility, which bounds the rounding error."""
    informative: frozenset[str]
    """The variables whose observation could change a decision."""


def decide(
    net: Network, evidence: Evidence | None = None, *, series: Mapping[str, Any] | None = None, as_of: object = None
) -> Strategy:
    """Solve an influence diagram exactly for the policy that maximises the expected sum of the utilities.

    Of equally good options, the first is chosen.

    Args:
        net: A network with decisions and utilities.
        evidence: The current findings by variable name. A finding on a decision means that the decision has been made.
        series: Time series by variable name. The verdict of each variable's monitor is entered as evidence.
        as_of: The time at which the monitors evaluate `series`, by default now.

    Returns:
        The policy of each open decision, and the maximum expected utility.

    Raises:
        InvalidNetwork: If the network has no utility.
        InvalidEvidence: If a finding is invalid, is on a utility, or depends on an open decision.
        ImpossibleEvidence: If the evidence has probability zero.
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    encoded = encode_decision_evidence(net, evidence, series, as_of)
    solution, options, best = run_backward_induction(net, encoded), {}, None
    policies = tuple(
        Policy(net.node(name).variable, tuple(net.node(p).variable for p in parents), np.where(is_possible, codes, -1))
        for (name, parents, _), codes, is_possible in solution.policies
    )
    if policies:
        names, (gains, losses) = net.states(policies[0].decision), solution.option_utilities
        options = dict(zip(names, (gains - losses + solution.constant_utility).tolist(), strict=True))
        best = names[_select_best_options(solution.option_utilities.reshape(2, 1, -1))[0][0]]
    decided_codes = {name: int(encoded.codes[encoded.network.indices[name], 0]) for name in net.decisions}
    build_network = partial(_build_policy_network, net, decided_codes, solution.policies)
    return Strategy(policies, solution.expected_utility, options, best, build_network)


def encode_decision_evidence(
    net: Network, evidence: Evidence | None, series: Mapping[str, Any] | None, as_of: object
) -> EncodedEvidence:
    if not validate_network(net).utilities:
        raise InvalidNetwork("the network has no utility, so there is nothing to maximise; add a utility(…) rule")
    for name in net.utilities:
        if isinstance(evidence, Mapping) and not is_missing_value(evidence.get(name)):
            raise InvalidEvidence(f"{name!r} is a utility, so it cannot be observed")
    return encode_evidence(net, evidence, series, as_of=as_of)


def _build_policy_network(net: Network, decided_codes: Mapping[str, int], stage_policies: list[StagePolicy]) -> Network:
    """Replace each decision by a deterministic CPT: its policy if it is open, or else its decided option."""
    nodes, policies = [], {stage.decision: (stage.information_parents, options) for stage, options, _ in stage_policies}
    for name, code in decided_codes.items():
        parents, options = policies.get(name, ((), np.array(code)))
        table = np.eye(len(net.states(name)))[options.reshape([len(net.states(parent)) for parent in parents])]
        nodes.append(Node.from_table(net.node(name).variable, parents, table))
    return net.with_nodes(nodes)


def run_backward_induction(net: Network, encoded: EncodedEvidence) -> InductionResult:
    """Optimise the decisions from last to first, each while the earlier ones are uniformly random.

    The utilities of an optimised decision are then replaced by its continuation value, a utility over its information
    parents.
    """
    schedule, chance_network = net.get_derived(_build_problem_cache)(*_split_evidence_names(encoded))
    evaluator, policies = UtilityEvaluator(chance_network, encoded), []
    controlled, option_utilities = np.zeros(2), np.zeros((2, 0))
    for stage in reversed(schedule.stages):
        check_cancelled()
        option_count = len(net.states(stage.decision))
        probabilities, parts = evaluator.compute_expectations(stage.utilities, stage.decision)
        # Each option has the probability 1 / option_count in every history.
        probabilities, parts = probabilities[::option_count], parts.reshape(2, -1, option_count)
        options, best = _select_best_options(parts)
        policies.append(StagePolicy(stage, options, is_possible := probabilities > 0))
        if stage is schedule.stages[0]:
            controlled, option_utilities = option_count * best.sum(axis=1), option_count * parts.sum(axis=1)
        elif stage.utilities:
            np.divide(best, probabilities, out=best, where=is_possible)
            evaluator.set_continuation_value(stage.decision, best)
    remaining = list(evaluator.pending_scales)
    constant = evaluator.compute_expectations(remaining, None)[1][:, 0] if remaining else np.zeros(2)
    (gain, loss), offset = (controlled + constant).tolist(), float(constant[0] - constant[1])
    return InductionResult(policies[::-1], gain - loss, option_utilities, offset, gain + loss, schedule.informative)


@kernel
def _select_best_options(parts: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return, per history, the first option with the highest gain minus loss up to rounding, and its `parts`."""
    options, best = np.zeros(parts.shape[1], np.int64), np.empty((2, parts.shape[1]))
    for history in range(parts.shape[1]):
        gains, losses, lower_bound, option = parts[0, history], parts[1, history], -np.inf, 0
        tolerance = RELATIVE_TOLERANCE
        for i in range(len(gains)):
            lower_bound = max(lower_bound, gains[i] - losses[i] - tolerance * gains[i] - tolerance * losses[i])
        while gains[option] - losses[option] + tolerance * gains[option] + tolerance * losses[option] < lower_bound:
            option += 1
        options[history], best[0, history], best[1, history] = option, gains[option], losses[option]
    return options, best


def _split_evidence_names(encoded: EncodedEvidence) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the names of the variables with hard evidence, and of those with soft or interval evidence."""
    hard, soft = list[str](), list[str]()
    for index in (encoded.codes != UNOBSERVED).nonzero()[0].tolist():
        is_soft = encoded.codes[index, 0] == SOFT_CODE or index in encoded.intervals
        (soft if is_soft else hard).append(encoded.network.names[index])
    return tuple(hard), tuple(soft)


def _build_problem_cache(net: Network) -> Callable[..., tuple[DecisionSchedule, ChanceNetwork]]:
    """Cache schedules by the observed variables, and chance networks by the stages' information parents."""
    get_chance_network = lru_cache(_MAX_CACHED_PROBLEMS)(partial(build_chance_network, net))

    @lru_cache(_MAX_CACHED_PROBLEMS)
    def get_problem(hard: tuple[str, ...], soft: tuple[str, ...]) -> tuple[DecisionSchedule, ChanceNetwork]:
        schedule = build_schedule(net, hard, soft)
        information_sets = tuple((stage.decision, stage.information_parents) for stage in schedule.stages)
        return schedule, get_chance_network(information_sets)

    return get_problem
