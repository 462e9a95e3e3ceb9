"""A query about some sequences, with the arrays that receive its results."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal, NamedTuple

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import BoolArray, CodeArray, FloatArray, IntArray
from bayeswatch.caching import cached_property
from bayeswatch.engine.factor_tables import UNOBSERVED
from bayeswatch.errors import Argument, ImpossibleEvidence, InvalidEvidence, Parameter, TooComplex, suggest_name
from bayeswatch.inference.argument_checks import create_rng, validate_integer
from bayeswatch.inference.evidence import NO_LIKELIHOODS
from bayeswatch.model.moments import Moments
from bayeswatch.model.variable import Variable
from bayeswatch.temporal.compiled_network import TemplateCPD

Method = Literal["exact", "sampling"]
Seed = int | np.random.Generator | None

DEFAULT_SAMPLE_COUNT = 1000
SAMPLING_ARGUMENT = Argument("method", "sampling")
_MAX_REPORTED_FINDINGS = 20


class QueryMode(Enum):
    FILTER = auto()
    SMOOTH = auto()
    MAXIMISE = auto()


class Observations(NamedTuple):
    """Concatenated sequences. Each step is called a *row*, as in the user's table, but has a column in these arrays.

    A static variable has the same value at all steps of a sequence.
    """

    codes: CodeArray
    """Shaped `(variables, steps)`, with -1 for a missing value and for every continuous variable."""
    continuous_values: FloatArray
    """Likewise, with NaN. It is empty if no variable is continuous."""
    steps: IntArray
    """The number of each step within its sequence."""
    likelihoods: FloatArray = NO_LIKELIHOODS
    """Soft evidence, laid out by `CompiledDBN.state_offsets`. Only a query of a single step can have it."""


class SamplingOptions(NamedTuple):
    sample_count: int = 0
    """The number of hypotheses to keep, or 0 for all."""
    rng: np.random.Generator | None = None


EXACT = SamplingOptions()


def validate_sampling_options(method: str, samples: int | None, seed: Seed) -> SamplingOptions:
    """Return the options that the public parameters `method`, `samples` and `seed` specify."""
    if method not in (methods := ("exact", "sampling")):
        raise InvalidEvidence(f"there is no method {method!r} for a dynamic network; {suggest_name(method, methods)}")
    if method == "exact":
        if samples is not None:
            raise InvalidEvidence(t"an exact answer takes no samples; use {SAMPLING_ARGUMENT}")
        return EXACT
    count = DEFAULT_SAMPLE_COUNT if samples is None else validate_integer(samples, "samples")
    if count > (limit := limits.MAX_HISTORIES):
        raise TooComplex(t"{Parameter('samples')} must be <= {limit:,} (limits.MAX_HISTORIES), got {count:,}")
    return SamplingOptions(count, create_rng(seed))


@dataclass
class SequenceQuery:
    """Each independent component of the network adds its results to the fields from `log_likelihoods` on."""

    observations: Observations
    values: FloatArray
    """The parameters, laid out as `CompiledDBN.values`."""
    mode: QueryMode = QueryMode.FILTER
    sampling: SamplingOptions = EXACT
    fitted_names: Collection[str] = ()
    """The CPDs whose expected `counts` or `moments` are requested."""
    advance: Callable[[float], None] = lambda _: None
    """Reports a number of completed steps to the progress bar."""

    log_likelihoods: FloatArray = field(init=False)
    """The log probability of each step's observations, given the earlier ones."""
    posteriors: dict[int, FloatArray] = field(init=False, default_factory=dict)
    """Per target, a column per step: the probability of each state, or the mean and the standard deviation."""
    paths: dict[int, CodeArray] = field(init=False, default_factory=dict)
    """Replaces `posteriors` when maximising: per target, its state at each step of the Viterbi path."""
    counts: dict[str, FloatArray] = field(init=False, default_factory=dict)
    moments: dict[str, Moments] = field(init=False, default_factory=dict)
    is_approximate: bool = field(init=False, default=False)

    def __post_init__(self) -> None:
        self.log_likelihoods = np.zeros(len(self.observations.steps))
        self.maximises, self.only_filters = self.mode is QueryMode.MAXIMISE, self.mode is QueryMode.FILTER

    def __len__(self) -> int:
        return len(self.log_likelihoods)

    @cached_property
    def observed_mask(self) -> BoolArray:
        """Whether each variable is observed at each step."""
        codes, values, *_ = self.observations
        mask: BoolArray = codes != UNOBSERVED
        return mask | ~np.isnan(values) if len(values) else mask

    @property
    def impossible_row(self) -> int | None:
        """The first row whose observations have probability zero."""
        return int(self.log_likelihoods.argmin()) if self.log_likelihoods.min(initial=0) == -np.inf else None

    def build_impossible_error(self, variables: Sequence[Variable], row: int, location: str) -> ImpossibleEvidence:
        """Return the error for an impossible `row`, which `location` describes to the user."""
        codes, values, steps, _ = self.observations
        findings = [
            f"{variable.name}={variable.states[codes[index, row]] if variable.states else values[index, row]}"
            for index, variable in enumerate(variables)
            if (codes[index, row] >= 0 if variable.states else not np.isnan(values[index, row]))
        ]
        if len(findings) > _MAX_REPORTED_FINDINGS:
            findings[_MAX_REPORTED_FINDINGS:] = ["…"]
        readings = f"the readings {', '.join(findings)}".rstrip()
        if self.is_approximate:
            hint = t"check them, or raise {Parameter('samples')}"
            return ImpossibleEvidence(t"{location}: no sampled hypothesis allows {readings}; {hint}")
        after = " after those before them" if steps[row] else ""
        return ImpossibleEvidence(f"{location}: {readings} cannot happen{after}; correct them, or leave them empty")

    def add_counts(self, cpd: TemplateCPD, counts: FloatArray) -> None:
        """Add to the expected counts of a discrete CPD."""
        self.counts[cpd.name] = self.counts.get(cpd.name, 0) + counts

    def add_moments(self, cpd: TemplateCPD, moments: Moments) -> None:
        """Add to the expected moments of a linear Gaussian CPD."""
        self.moments[cpd.name] = self.moments[cpd.name] + moments if cpd.name in self.moments else moments
