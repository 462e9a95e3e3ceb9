"""Online filtering of a dynamic network, one step at a time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import pandas as pd

from bayeswatch.array_types import FloatArray
from bayeswatch.engine.factor_tables import UNOBSERVED
from bayeswatch.errors import InvalidEvidence
from bayeswatch.formatting import TabularResult, format_count
from bayeswatch.inference.argument_checks import validate_integer
from bayeswatch.inference.evidence import Evidence, encode_evidence
from bayeswatch.inference.posteriors import Posterior, build_key_error
from bayeswatch.model.dynamic_network import DynamicNetwork
from bayeswatch.temporal.compiled_network import CompiledDBN
from bayeswatch.temporal.query import Method, Observations, Seed, SequenceQuery, validate_sampling_options
from bayeswatch.temporal.sequence_data.grouping import check_step_count
from bayeswatch.temporal.solver import FilterStates, get_solver
from bayeswatch.temporal.targets import Targets, build_target_columns, get_target_indices, validate_targets


class Estimate(NamedTuple):
    """The posterior mean and standard deviation of a continuous variable."""

    mean: float
    sd: float


class Belief(TabularResult, Mapping[str, Any]):
    """The filtered posteriors at one step, as `Filter.update` returns them.

    `belief[variable][state]` is a probability. A continuous variable has `belief[variable].mean` and `.sd`, and
    `belief[quantity]` is a number.

    Attributes:
        step: The number of the step, counted from 0.
        log_evidence: The natural logarithm of the probability or density of this step's evidence, given the earlier
            evidence.
    """

    _columns = ("variable", "state", "value")

    def __init__(self, posteriors: dict[str, Posterior | Estimate | float], step: int, log_evidence: float) -> None:
        self._posteriors, self.step, self.log_evidence = posteriors, step, log_evidence

    def __getitem__(self, name: str) -> Any:
        if name not in self._posteriors:
            raise build_key_error(name, list(self))
        return self._posteriors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._posteriors)

    def __len__(self) -> int:
        return len(self._posteriors)

    def to_dict(self) -> dict[str, Any]:
        """Convert the posteriors to dictionaries and numbers.

        Returns:
            Per target: the probabilities by state, a dictionary with "mean" and "sd", or a quantity's expectation.
        """
        return {name: value._asdict() if isinstance(value, Estimate) else value for name, value in self.items()}

    def _get_rows(self) -> Sequence[Sequence[object]]:
        by_state = {name: value if isinstance(value, dict) else {None: value} for name, value in self.to_dict().items()}
        return [(name, state, value) for name, values in by_state.items() for state, value in values.items()]


class Filter:
    """An online filter for a dynamic network, which takes the evidence of one step at a time and stores no past steps.

    `copy.deepcopy` gives a filter that continues from the same step. A filter is not thread-safe.

    Args:
        dbn: The dynamic network.
        targets: The names of the variables and quantities to report. The default is all of them.
        method: "exact" or "sampling", as for `track`.
        samples: The number of hypotheses that "sampling" keeps, by default 1,000.
        seed: An integer or a NumPy generator, which makes "sampling" repeatable.

    Attributes:
        dbn: The dynamic network.
        steps: The number of steps taken.
        log_likelihood: The log-likelihood of the evidence of all those steps.

    Raises:
        InvalidNetwork: `dbn` is not a dynamic network.
        InvalidEvidence: A target or an option is invalid.
        TooComplex: `samples` is above `limits.MAX_HISTORIES`.
    """

    def __init__(
        self,
        dbn: DynamicNetwork,
        targets: Targets = None,
        *,
        method: Method = "exact",
        samples: int | None = None,
        seed: Seed = None,
    ) -> None:
        self.dbn, self.steps, self.log_likelihood = dbn, 0, 0.0
        self._names = validate_targets(get_solver(dbn).compiled, targets)
        self._sampling = validate_sampling_options(method, samples, seed)
        self._filter_states: FilterStates = {}

    def update(self, evidence: Evidence | None = None) -> Belief:
        """Advance by one step. After an error, the filter is unchanged.

        Args:
            evidence: The step's evidence, as for `query`, except that a continuous variable takes no interval.

        Returns:
            The targets' posteriors at this step, given all evidence so far.

        Raises:
            InvalidEvidence: `evidence` has an unknown variable or state, or an invalid value.
            ImpossibleEvidence: `evidence` has probability zero, given the earlier evidence.
            TooComplex: The step exceeds a limit in `bayeswatch.limits`.
        """
        solver, encoded = get_solver(self.dbn), encode_evidence(self.dbn.first_step, evidence)
        compiled = solver.compiled
        for index in encoded.intervals:
            raise InvalidEvidence(f"a filter takes a number for {compiled.variables[index].name!r}, not an interval")
        codes = np.where(encoded.network.is_continuous[:, None], UNOBSERVED, encoded.codes[: len(compiled.variables)])
        observations = Observations(codes, encoded.continuous_values, np.array([self.steps]), encoded.likelihoods)
        query = SequenceQuery(observations, compiled.values, sampling=self._sampling)
        filter_states = solver.resume_filter(query, self._filter_states, continues=True)
        if query.log_likelihoods[0] == -np.inf:
            raise query.build_impossible_error(compiled.variables, 0, f"step {self.steps}")
        posteriors = {name: _get_posterior(compiled, name, query.posteriors) for name in self._names}
        belief = Belief(posteriors, self.steps, float(query.log_likelihoods[0]) + encoded.log_scale)
        self._filter_states, self.steps = filter_states, self.steps + 1
        self.log_likelihood += belief.log_evidence
        return belief

    def forecast(self, steps: int = 1) -> pd.DataFrame:
        """Predict the next steps, without advancing the filter.

        Args:
            steps: The number of steps to predict.

        Returns:
            A frame with the columns of `track`, indexed by step number.

        Raises:
            InvalidEvidence: `steps` is not an integer >= 1.
            TooComplex: The forecast exceeds a limit in `bayeswatch.limits`.
        """
        solver, steps = get_solver(self.dbn), validate_integer(steps, "steps")
        check_step_count(steps)
        get_target_indices(solver.compiled, self.dbn.variables, steps)  # Raises if the result would be too large.
        shape, step_indices = (len(self.dbn.variables), steps), self.steps + np.arange(steps)
        observations = Observations(np.full(shape, UNOBSERVED, np.int32), np.full(shape, np.nan), step_indices)
        query = SequenceQuery(observations, solver.compiled.values, sampling=self._sampling)
        solver.resume_filter(query, self._filter_states, continues=False)
        columns = build_target_columns(solver.compiled, self._names, query.posteriors)
        return pd.DataFrame(np.array(list(columns.values())).T, pd.Index(step_indices, name="step"), list(columns))

    def __repr__(self) -> str:
        return f"<Filter after {format_count(self.steps, 'step')}>"


def _get_posterior(compiled: CompiledDBN, name: str, posteriors: Mapping[int, FloatArray]) -> Any:
    if (position := compiled.positions.get(name)) is None:
        terms = {index: posteriors[index] for index in get_target_indices(compiled, [name], 1)}
        return float(build_target_columns(compiled, [name], terms)[name][0])
    values, states = posteriors[position][:, 0].tolist(), compiled.variables[position].states
    return Posterior(zip(states, values, strict=True)) if states else Estimate(*values)
