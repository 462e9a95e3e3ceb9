"""The EM driver: options, initial values, iterations and random restarts."""

import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.data.parallel.executor import OptionalExecutor
from bayeswatch.engine.parameters import compute_offsets
from bayeswatch.errors import InvalidNetwork, Message, Parameter
from bayeswatch.inference.argument_checks import create_rng, validate_integer, validate_positive
from bayeswatch.learning.datasets.dataset import BaseDataset
from bayeswatch.learning.parameters.em.e_step import EStepResult
from bayeswatch.learning.parameters.em.m_step import ParameterBlock, compute_dirichlet_log_prior, create_blocks
from bayeswatch.learning.parameters.em.scaling import compute_scales
from bayeswatch.learning.parameters.em.squarem import EMIteration, run_squarem
from bayeswatch.learning.parameters.priors import ParameterPrior, Parameters, Statistics
from bayeswatch.model.convergence import Convergence
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.moments import Moments
from bayeswatch.model.network import Network
from bayeswatch.progress import report_progress

_INITIAL_NOISE = 0.3
"""The weight of random CPTs in the first run's initial values. EM cannot break a symmetry between latent states."""
_LEARNING_DIRECTORY = str(Path(__file__).parents[2])

type EStepFunction = Callable[[Parameters], EStepResult]
type Postprocessor = Callable[[Network], Network]
type _Run = tuple[EMIteration, Convergence]
MAX_ITERATIONS = 1000
TOLERANCE = 1e-8
DEFAULT_RESTARTS = 8
"""The number of restarts if a latent variable has neither an informative prior nor initial values."""


class ImpossibleRowError(Exception):
    """The row with index `args[0]` has probability zero whatever the estimated parameters are."""


@dataclass
class EMOptimizer:
    """Maximises the log posterior of the parameters of `families`, which it holds as one vector."""

    prior: ParameterPrior
    observed: Statistics
    """The statistics of the complete cases of every estimated family."""
    families: Sequence[str]
    data: BaseDataset
    """Gives the sample size and the scales of the continuous variables."""
    options: EMOptions
    has_latent: bool
    """Whether a latent variable has an uninformative prior."""
    initialise: Callable[[np.random.Generator], Statistics]
    """Returns random statistics from which a run starts, for some of the families."""
    unscaled: Collection[str]
    """The continuous latent variables whose scale is unidentified. They are kept at mean 0 and variance 1."""
    get_base_name: Callable[[str], str] = str
    """Returns the variable whose scale another shares, such as "x" for "x[t-1]"."""

    def __post_init__(self) -> None:
        self._tolerance = self.options.tolerance * self.data.total_weight
        prior, scales = self.prior.fix_pseudocounts(self.observed), compute_scales(self.prior, self.data)
        self._blocks = create_blocks(prior, self.observed, self.families, scales, self.unscaled)
        self._bounds = compute_offsets([block.size for block in self._blocks])[1:-1]
        counted = sorted(name for name in prior.statistics.keys() - self.families if prior.net.states(name))
        terms = ((prior.statistics[name], prior.fit_table(name, self.observed[name])) for name in counted)
        self._constant_log_prior = sum(compute_dirichlet_log_prior(*term) for term in terms)

    def fit_network(
        self, e_step: EStepFunction, postprocess: Postprocessor, sample_e_step: EStepFunction | None = None
    ) -> Network:
        """Return the network of the best run, and warn if that run did not converge.

        `postprocess` adjusts the parameters before their log-likelihood is reported. Given `sample_e_step`, an E-step
        on a sample of the rows, all runs use it and only the best continues with `e_step`.
        """
        best, objectives = None, list[float]()
        with report_progress("Fitting by EM", None) as advance:
            for values in self._generate_initial_values():
                try:
                    run = self._run_em(values, sample_e_step or e_step, advance)
                except ImpossibleRowError:
                    if sample_e_step:
                        self._run_first_iteration(values, e_step)  # Raises with the row's index in the full data.
                    raise
                if best is None or run[0].objective > best[0].objective + self._tolerance:
                    best = run
                objectives.append(run[0].objective)
            assert best is not None
            if sample_e_step:
                # EM never moves a probability away from zero, and a zero may be an artefact of the sample.
                best = self._run_em(self._smooth_zeros(best[0].next_values), e_step, advance)
        net, convergence = postprocess(self._build_network(best[0])), replace(best[1], runs=tuple(objectives))
        if self.prior.backoff or self.prior.shrinkage:
            names = filter({*self.families, *self.prior.shrinkage}.__contains__, self.observed)
            parameters = {name: net.node(name).gaussian or net.table(name) for name in names}
            convergence = replace(convergence, log_likelihood=e_step(parameters).log_likelihood)
        if not convergence.converged and self.options.tolerance:
            message = Message(t"{convergence}; raise {Parameter('max_iterations')} or tolerance")
            warnings.warn(message, skip_file_prefixes=(_LEARNING_DIRECTORY,))
        return net.with_nodes((), convergence)

    def _build_network(self, last: EMIteration) -> Network:
        """Regularise the expected statistics as if they had been observed. Gaussians start from the last M-step."""
        prior, parameters, cpds = self.prior, self._unpack_parameters(last.next_values), {}
        for name, statistic in {**self.observed, **last.statistics}.items():
            if isinstance(gaussian := parameters.get(name), LinearGaussian):
                gaussian = replace(gaussian, moments=prior.statistics[name] + statistic)
                cpds[name] = prior.apply_shrinkage(name, gaussian, prior.statistics[name] + self.observed[name])
            else:
                cpds[name] = prior.fit_cpd(name, statistic)
        return prior.build_network(cpds)

    def _run_em(self, initial: FloatArray, e_step: EStepFunction, advance: Callable[[float], None]) -> _Run:
        def run_em_step(values: FloatArray) -> EMIteration:
            advance(1)
            return self._run_iteration(values, e_step)[0]

        first = self._run_first_iteration(initial, e_step)
        return run_squarem(run_em_step, self._project_values, first, self.options.max_iterations, self._tolerance)

    def _generate_initial_values(self) -> Iterator[FloatArray]:
        noise = _INITIAL_NOISE if self.options.needs_random_start(self.has_latent) else 0.0
        yield self._create_initial_values(noise, self.options.start)
        for _ in range(self.options.get_restart_count(self.has_latent)):
            yield self._create_initial_values(1.0, None)

    def _create_initial_values(self, noise: float, start: Network | None) -> FloatArray:
        rng = self.options.rng
        sampled = self.initialise(rng) if noise else {}
        statistics = {**self.observed, **sampled}
        parts = ((block, block.initialise_values(statistics, start)) for block in self._blocks)
        return np.concatenate([block.add_noise(part, noise, rng, sampled) for block, part in parts])

    def _run_first_iteration(self, values: FloatArray, e_step: EStepFunction) -> EMIteration:
        """Run one iteration. If zeros in `values` make a row impossible, smooth them and try again."""
        iteration, row = self._run_iteration(values, e_step)
        if row is not None:
            iteration, row = self._run_iteration(self._smooth_zeros(values), e_step)
        if row is not None:
            raise ImpossibleRowError(row)
        return iteration

    def _run_iteration(self, values: FloatArray, e_step: EStepFunction) -> tuple[EMIteration, int | None]:
        """Return an E-step and an M-step from `values`, and the first impossible row if there is one."""
        statistics, log_likelihood, row = e_step(self._unpack_parameters(values))
        statistics = self._standardise_latents(statistics) if self.unscaled and row is None else statistics
        parts = list(self._split_values(values))
        log_prior = self._constant_log_prior + sum(block.compute_log_prior(part) for block, part in parts)
        next_values = np.concatenate([block.run_m_step(part, statistics) for block, part in parts])
        return EMIteration(values, log_likelihood + log_prior, log_likelihood, statistics, next_values), row

    def _standardise_latents(self, statistics: Statistics) -> Statistics:
        """Rescale the moments so that `unscaled` have mean 0 and variance 1: parameter-expanded EM, which is faster."""
        result, scales = dict(statistics), {}
        for latent in (name for name in self.unscaled if result[name].weights.any()):
            marginal = result[latent].select_columns([-1]).pool_groups()
            scales[latent] = marginal.means.item(), (marginal.scatter.item() / marginal.weights.item()) ** 0.5
        for name in result.keys() & self.prior.net.continuous:
            members = [*map(self.get_base_name, self.prior.get_continuous_members(name))]
            if scales.keys().isdisjoint(members):
                continue
            moments, (means, sds) = result[name], np.transpose([scales.get(member, (0, 1)) for member in members])
            shifted = (moments.means - means) / sds * (moments.weights[:, None] > 0)
            result[name] = Moments(moments.weights, shifted, moments.scatter / np.outer(sds, sds))
        return result

    def _smooth_zeros(self, values: FloatArray) -> FloatArray:
        return np.concatenate([block.smooth_zeros(part) for block, part in self._split_values(values)])

    def _unpack_parameters(self, values: FloatArray) -> Parameters:
        by_block = (block.unpack_parameters(part) for block, part in self._split_values(values))
        return {name: parameter for parameters in by_block for name, parameter in parameters.items()}

    def _project_values(self, extrapolated: FloatArray, feasible: FloatArray) -> FloatArray:
        pairs = zip(self._split_values(extrapolated), np.split(feasible, self._bounds), strict=True)
        return np.concatenate([block.project_values(part, feasible_part) for (block, part), feasible_part in pairs])

    def _split_values(self, values: FloatArray) -> Iterator[tuple[ParameterBlock, FloatArray]]:
        return zip(self._blocks, np.split(values, self._bounds), strict=True)


@dataclass
class EMOptions:
    """The validated arguments of `fit` that have these names."""

    max_iterations: int = MAX_ITERATIONS
    tolerance: float = TOLERANCE
    restarts: int | None = None
    start: Network | None = None
    seed: int | np.random.Generator | None = 0
    executor: OptionalExecutor = None

    def __post_init__(self) -> None:
        self.max_iterations = validate_integer(self.max_iterations, "max_iterations")
        self.tolerance = validate_positive(self.tolerance, "tolerance", allow_zero=True)
        self.restarts = None if self.restarts is None else validate_integer(self.restarts, "restarts", 0)
        self.rng = create_rng(self.seed)
        if not isinstance(self.start, Network | None):
            raise InvalidNetwork(f"start must be a Network, got {type(self.start).__name__}")

    def needs_random_start(self, has_latent: bool) -> bool:
        """Return whether a latent variable's states are symmetric, so that only random values can separate them."""
        return has_latent and self.start is None

    def get_restart_count(self, has_latent: bool) -> int:
        return DEFAULT_RESTARTS * self.needs_random_start(has_latent) if self.restarts is None else self.restarts
