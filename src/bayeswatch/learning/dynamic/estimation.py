"""Parameter estimation for a template: in closed form for fully observed families, and by EM for the others."""

from functools import partial
from typing import Any

import numpy as np

from bayeswatch.errors import ImpossibleEvidence
from bayeswatch.learning.datasets.dataset import Dataset
from bayeswatch.learning.dynamic.sequence_dataset import SequenceDataset
from bayeswatch.learning.parameters.em.e_step import EStepResult
from bayeswatch.learning.parameters.em.initialization import sample_initial_statistics
from bayeswatch.learning.parameters.em.optimizer import EMOptimizer, EMOptions, ImpossibleRowError
from bayeswatch.learning.parameters.heavy_tails import adjust_for_tails
from bayeswatch.learning.parameters.priors import ParameterPrior, Parameters, Statistics
from bayeswatch.learning.parameters.sufficient_statistics import compute_family_statistics
from bayeswatch.model.dynamic_network import DynamicNetwork, format_lagged_name, get_base_name, split_lag, split_step
from bayeswatch.model.moments import Moments
from bayeswatch.model.network import Network
from bayeswatch.temporal.compiled_network import pack_cpd
from bayeswatch.temporal.query import QueryMode, SequenceQuery
from bayeswatch.temporal.solver import SequenceSolver

_MIN_CASES_PER_PARAMETER = 3
_MAX_SELF_TRANSITION_BIAS = 10.0


def estimate_template(
    dbn: DynamicNetwork, prior: ParameterPrior, data: SequenceDataset, options: EMOptions
) -> DynamicNetwork:
    """Return `dbn` with each CPD in `prior` estimated from the time steps to which it applies."""
    observed, families = _collect_observed_statistics(dbn, prior, data)
    net, postprocess = prior.fit_network(observed, families), partial(_adjust_transitions, dbn, prior, data)
    e_step = _SmoothingEStep(DynamicNetwork(net, dbn.static), prior, data)
    try:
        if families:
            latent = {name for name in dbn.variables if not data.get_observed_mask(name).any()}
            unconstrained, window = set(families).intersection(prior.uninformative), data.build_window(net.variables)
            has_latent = any(split_step(name)[0] in latent for name in unconstrained)
            sample = partial(_sample_dynamic_statistics, net, window, latent, families)
            unscaled = _find_unscaled_latents(net, latent, unconstrained)
            em = EMOptimizer(prior, observed, families, window, options, has_latent, sample, unscaled, get_base_name)
            net = em.fit_network(e_step, postprocess)
        else:
            has_fixed = any(not split_lag(name)[1] and name not in observed for name in net.variables)
            if has_fixed and (row := e_step({}).impossible_row) is not None:
                raise ImpossibleRowError(row)
            net = postprocess(net)
    except ImpossibleRowError as error:
        raise e_step.build_impossible_error(error.args[0]) from None
    placeholders = (node for name, node in dbn.template.nodes.items() if split_lag(name)[1])
    return DynamicNetwork(net.with_nodes(placeholders, net.convergence), dbn.static)


def _adjust_transitions(dbn: DynamicNetwork, prior: ParameterPrior, data: SequenceDataset, net: Network) -> Network:
    """Apply `adjust_for_tails` to the transition CPDs, but not to those of the initial slices."""
    names = [name for name, settings in prior.shrinkage.items() if name in dbn.variables and settings.mask.size > 1]
    if not names:
        return net
    return adjust_for_tails({name: prior.shrinkage[name] for name in names}, data.build_family_window(net, names), net)


def _collect_observed_statistics(
    dbn: DynamicNetwork, prior: ParameterPrior, data: SequenceDataset
) -> tuple[Statistics, list[str]]:
    """Return each estimated family's statistics from its complete steps, and the families that need EM."""
    net, incomplete = prior.net, set()
    observed = {name: _create_empty_statistic(prior, name) for name in prior.fitted_names}
    parents = {split_lag(parent)[0] for parent, _ in net.graph.arcs}
    for start, end in zip(dbn.regime_start_steps, [*dbn.regime_start_steps[1:], np.inf], strict=True):
        rows = np.flatnonzero((data.steps >= start) & (data.steps < end))
        template_names = (dbn.get_template_name(name, start) for name in (dbn.changing if start else dbn.variables))
        names = [name for name in template_names if name in observed]
        if not len(rows) or not names:
            continue
        window = data.build_family_window(net, names, rows)
        for name, statistic in compute_family_statistics(window, net, names).items():
            observed[name] += statistic
            base_name = split_step(name)[0]
            # A step at which a leaf variable is missing is not informative about its CPD, so it needs no EM.
            informative_count = len(rows) if base_name in parents else data.get_observed_mask(base_name)[rows].sum()
            if (statistic.weights if isinstance(statistic, Moments) else statistic).sum() < informative_count - 0.5:
                incomplete.add(name)
    for name, statistic in observed.items():
        # Too few initial steps for a mean and a variance: assume stationarity, and use the moments of all steps.
        if split_step(name)[1] is not None and name in prior.uninformative and _has_too_few_cases(statistic):
            stationary = compute_family_statistics(data.build_family_window(net, [name]), net, [name])[name]
            if name not in incomplete or not _has_too_few_cases(stationary):
                observed[name] = stationary
                incomplete.discard(name)
    return observed, [name for name in observed if name in incomplete]


def _has_too_few_cases(moments: object) -> bool:
    """Return whether a family is continuous and has too few cases for its number of parameters."""
    return isinstance(moments, Moments) and bool(moments.weights.sum() < _MIN_CASES_PER_PARAMETER * moments.means.size)


def _find_unscaled_latents(net: Network, latent: set[str], unconstrained: set[str]) -> list[str]:
    """Return the continuous `latent` variables whose scale is unidentified, as all their families are unconstrained."""
    constrained = (name for name in net.continuous if name not in unconstrained and not split_lag(name)[1])
    scaled = {get_base_name(member) for name in constrained for member in (name, *net.parents(name))}
    return [name for name in net.continuous if name in latent - scaled]


def _create_empty_statistic(prior: ParameterPrior, name: str) -> Any:
    statistic = prior.statistics[name]
    return statistic.scale_weights(0) if isinstance(statistic, Moments) else np.zeros_like(statistic)


class _SmoothingEStep:
    """The E-step for sequences, by forward-backward smoothing."""

    def __init__(self, dbn: DynamicNetwork, prior: ParameterPrior, data: SequenceDataset) -> None:
        self._solver, self._prior, self._grouping = SequenceSolver(dbn), prior, data.grouping
        self._observations = data.to_observations(dbn.variables)

    def __call__(self, parameters: Parameters) -> EStepResult:
        compiled = self._solver.compiled
        values = compiled.values.copy()
        for name, parameter in parameters.items():
            values[compiled.get_cpd(name).cells] = pack_cpd(parameter).ravel()
        mode = QueryMode.SMOOTH if parameters else QueryMode.FILTER
        query = SequenceQuery(self._observations, values, mode, fitted_names=parameters.keys())
        log_likelihoods = self._solver.solve_query(query, (), "Fitting").log_likelihoods
        statistics = query.counts | query.moments
        statistics |= {name: _create_empty_statistic(self._prior, name) for name in parameters.keys() - statistics}
        log_likelihood = float(log_likelihoods.sum()) if query.impossible_row is None else -np.inf
        return EStepResult({name: statistics[name] for name in parameters}, log_likelihood, query.impossible_row)

    def build_impossible_error(self, row: int) -> ImpossibleEvidence:
        query = SequenceQuery(self._observations, (compiled := self._solver.compiled).values)
        return query.build_impossible_error(compiled.variables, row, self._grouping.describe_location(row))


def _sample_dynamic_statistics(
    net: Network, window: Dataset, latent: set[str], families: list[str], rng: np.random.Generator
) -> Statistics:
    """Return initial statistics: latent states are clustered by their continuous children, and tend to persist."""
    lagged_latent = {name for name in net.variables if split_lag(name)[1] and split_lag(name)[0] in latent}
    names = [name for name in families if lagged_latent.isdisjoint(net.parents(name))]
    statistics = dict(sample_initial_statistics(net, window, latent, names, rng) if latent and net.continuous else {})
    for name in families:
        previous, state_count = format_lagged_name(name, 1), len(net.states(name))
        if name in latent and state_count and previous in net.parents(name):
            statistics[name] = rng.exponential(size=net.table(name).shape)
            transitions = np.moveaxis(statistics[name], net.parents(name).index(previous), -2)
            transitions += rng.uniform(0, _MAX_SELF_TRANSITION_BIAS) * state_count * np.eye(state_count)
    return statistics
