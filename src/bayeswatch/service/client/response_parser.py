"""The client side of the operations whose response is not the complete serialised form of their result."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.errors import ServiceError
from bayeswatch.inference.posteriors import Answer, LoopyAnswer, Posterior, SampledAnswer
from bayeswatch.model.variable import Variable
from bayeswatch.service.api.responses import MoveResponse, PolicyResponse
from bayeswatch.service.client.remote_call import RemoteCall
lazy from bayeswatch.analysis.explanation.result import Explanation, MoveArrays, MoveOutcomes, TriedMove
lazy from bayeswatch.analysis.sensitivity.analysis import Sensitivity
lazy from bayeswatch.decisions.strategy import Policy, Strategy
lazy from bayeswatch.inference.gaussian_mixture import ContinuousPosterior

_ANSWER_CLASSES: dict[str, type[Answer]] = {"exact": Answer, "sampling": SampledAnswer, "loopy": LoopyAnswer}


def fetch_answer(call: RemoteCall) -> Answer:
    """Return the result of `query`. `log_evidence` and `quantities` are fetched on access if they take more work."""
    method = call.fields.get("method", "exact")
    # An approximate method must give them from the same run.
    response = call.fetch_response(log_evidence=method == "sampling", quantities=method != "exact", components=True)
    posteriors = {name: Posterior(probabilities) for name, probabilities in response.posteriors.items()}
    by_name = posteriors | _load_mixtures(response)
    diagnostics = {name: value for name, value in response.diagnostics.items() if name not in ("method", "approximate")}

    def fetch_log_evidence() -> Any:
        return call.fetch_response(targets=response.targets[:1], quantities=False, log_evidence=True).log_evidence

    return _ANSWER_CLASSES[method](
        {name: by_name[name] for name in response.targets},
        call.load_anomalies(response.anomalies),
        fetch_log_evidence if response.log_evidence is None else response.log_evidence,
        (lambda: call.fetch_response().quantities) if method == "exact" else response.quantities,
        **diagnostics,
    )


def fetch_explanation(call: RemoteCall) -> Explanation:
    response = call.fetch_response(moves=True)
    targets, continuous = response.targets, _load_mixtures(response)
    states = {name: tuple(response.posteriors.get(name, ())) for name in response.variables}
    outcome_indices = {name: states[name].index(targets[name].outcome) if states[name] else 0 for name in targets}
    values = [response.posteriors[name].values() if states[name] else [continuous[name].mean] for name in targets]
    to_outcomes = partial(_to_outcomes, states, np.array([value for row in values for value in row]), continuous)
    reversed_names = call.fields.get("reverse_explain_list", ())
    reversed_targets = frozenset(targets if reversed_names == "all" else reversed_names)
    build_explanation = partial(Explanation, states, outcome_indices, reversed_targets)
    anomalies = call.load_anomalies(response.anomalies)

    def fetch_fallback() -> Explanation | None:
        with suppress(ServiceError):  # A result must still print after its client has closed.
            moves = call.fetch_response(fallback_moves=True).fallback_moves
            return build_explanation(to_outcomes(moves, ()), anomalies)
        return None

    outcomes = to_outcomes(response.moves, response.contradictory)
    return build_explanation(outcomes, anomalies, fetch_fallback, partial(_fetch_mixture, call))


def _to_outcomes(
    states: dict[str, tuple[str, ...]],
    before: FloatArray,
    continuous: dict[str, Any],
    moves: Sequence[MoveResponse],
    contradictory: Sequence[str],
) -> MoveOutcomes:
    """Convert moves to arrays. A response names only the states that its moves use, which are added to `states`."""
    indices = {name: index for index, name in enumerate(states)}

    def to_code(variable: str, state: str | float) -> float:
        if isinstance(state, str) and state not in states[variable]:
            states[variable] += (state,)
        return states[variable].index(state) if isinstance(state, str) else state

    rows = []
    for move in moves:
        name = move.variable
        rows.append((indices[name], to_code(name, move.from_state), to_code(name, move.to_state), move.observed))
    rows += [(indices[name], 0, 0, False) for name in contradictory]
    variables, origins, destinations, observed = np.array(rows, np.float64).reshape(-1, 4).T
    after = np.full((len(variables), len(before)), np.nan)
    after[: len(moves)] = np.reshape([move.after for move in moves], (-1, len(before)))
    arrays = MoveArrays(variables.astype(np.int64), origins, destinations, observed > 0)
    return MoveOutcomes(arrays, before, after.T, continuous)


def _fetch_mixture(call: RemoteCall, target: str, tried: TriedMove) -> ContinuousPosterior:
    moves = call.fetch_response(targets=[target], include_list=[tried.variable], moves=True, components=True).moves
    return _load_mixtures(next(move for move in moves if move.to_state == tried.move.to_state))[target]


def _load_mixtures(response: Any) -> dict[str, ContinuousPosterior]:
    return {name: ContinuousPosterior.from_dict(vars(mixture)) for name, mixture in response.continuous.items()}


def fetch_strategy(call: RemoteCall) -> Strategy:
    response, variables = call.fetch_response(), {variable.name: variable for variable in call.fetch_variables()}
    policies = tuple(_load_policy(variables, decision, policy) for decision, policy in response.policy.items())
    return Strategy(policies, response.expected_utility, response.options, response.best, _raise_network_error)


def _load_policy(variables: dict[str, Variable], decision: str, policy: PolicyResponse) -> Policy:
    parents = tuple(variables[name] for name in policy.sees)
    option_codes = np.full([len(parent.states) for parent in parents], -1)
    for choice in policy.choices:
        parent_codes = tuple(parent.codes[state] for parent, state in zip(parents, choice.when, strict=True))
        option_codes[parent_codes] = variables[decision].codes[choice.choose]
    return Policy(variables[decision], parents, option_codes.ravel())


def _raise_network_error() -> NoReturn:
    raise ServiceError("the network stays on the service; query it there, with the decisions as evidence")


def fetch_sensitivity(call: RemoteCall) -> Sensitivity:
    result: Sensitivity = call.fetch_response()
    return replace(result, find_roots=partial(_fetch_roots, call)) if result.continuous else result


def _fetch_roots(call: RemoteCall, posterior: float) -> list[tuple[float, float] | None]:
    """Return the value and distance at which each continuous parameter attains `posterior`, which needs the network."""
    changes = call.fetch_response(reach=posterior)
    first_index, count = len(changes.sensitivity.cell_values), len(changes.sensitivity.continuous)
    solutions = zip(changes.values.tolist(), changes.distances.tolist(), strict=True)
    roots = dict(zip(changes.indices.tolist(), solutions, strict=True))
    return [roots.get(first_index + offset) for offset in range(count)]


FETCHERS: dict[str, Callable[[RemoteCall], Any]] = {
    "query": fetch_answer,
    "explain": fetch_explanation,
    "decide": fetch_strategy,
    "sensitivity": fetch_sensitivity,
}
