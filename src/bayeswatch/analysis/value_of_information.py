"""The value of information: which variable to observe next."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayeswatch.analysis.results import MappingResult, sort_descending
from bayeswatch.array_types import BoolArray, FloatArray
from bayeswatch.decisions.decide import RELATIVE_TOLERANCE, encode_decision_evidence, run_backward_induction
from bayeswatch.decisions.decision_order import check_observable, find_future_variables
from bayeswatch.errors import InvalidEvidence, TooComplex
from bayeswatch.inference.decision_checks import validate_targets
from bayeswatch.inference.evidence import EncodedEvidence, Evidence, encode_evidence
from bayeswatch.inference.exact import compute_marginals
from bayeswatch.inference.query import compute_exact_posteriors
from bayeswatch.model.network import Network, validate_network
from bayeswatch.model.variable import to_variable_name
from bayeswatch.progress import report_progress
lazy from bayeswatch.inference.gaussian_mixture import ContinuousPosterior

# The quadrature grid's radius and maximum cell width, in standard deviations of a mixture component.
_GRID_RADIUS, _MAX_CELL_WIDTH = 6, 0.1
_MIN_CELL_PROBABILITY = 1e-8
_MAX_CELLS = 50_000
_MIN_BITS = 1e-14
# A smaller probability contributes less than `_MIN_BITS`, and dividing by it could overflow.
_MIN_PROBABILITY = 1e-30


@dataclass(frozen=True, eq=False, repr=False)
class InformationValues(MappingResult[str, float]):
    """A mapping from variable name to the value of observing it, highest first.

    Attributes:
        entries: The values by variable name.
        unit: "bits" for mutual information with a target, or "utility" for a gain in expected utility.
    """

    entries: dict[str, float]
    unit: str

    def to_dict(self) -> dict[str, float]:
        """Return the values by variable name, for JSON."""
        return dict(self.entries)

    def _get_header(self) -> Sequence[str]:
        return "variable", self.unit

    def _get_rows(self) -> Sequence[Sequence[object]]:
        return list(self.entries.items())


def value_of_information(
    net: Network,
    target: str | None = None,
    evidence: Evidence | None = None,
    *,
    candidates: str | Iterable[str] | None = None,
    series: Mapping[str, Any] | None = None,
    as_of: object = None,
) -> InformationValues:
    """Compute the value of observing each of `candidates` now.

    With a `target`, the value is the mutual information with it, in bits. Without one, the network must be an influence
    diagram, and the value is the expected value of perfect information, in units of utility.

    Args:
        net: The network.
        target: The name of the variable to learn about. Omit it to value information for the network's decisions.
        evidence: The findings by variable name. Each is a state, a number, a set of states, a mapping from state to
            likelihood, a `Between`, or None for unobserved.
        candidates: The names of the variables to evaluate, by default all that are unobserved and can be observed now.
        series: Time series by variable name. The verdict of each variable's monitor is entered as evidence.
        as_of: The time at which the monitors evaluate `series`, by default now.

    Returns:
        The value of each candidate, highest first.

    Raises:
        InvalidEvidence: If an argument is invalid, the target is observed, or a candidate cannot be observed now.
        ImpossibleEvidence: If the evidence has probability zero.
        TooComplex: If the computation would exceed a limit in `limits`.
    """
    if isinstance(target, Mapping):
        raise InvalidEvidence("value_of_information takes a target before the evidence; without one, write evidence=…")
    if target is None and not validate_network(net).utilities:
        raise InvalidEvidence("name the target: it is required unless the network has utilities")
    if target is None:
        encoded = encode_decision_evidence(net, evidence, series, as_of)
    else:
        encoded = encode_evidence(net, evidence, series, as_of=as_of)
        validate_targets(encoded, [encoded.network.get_index(target := to_variable_name(target))])
    observed = {name for name, code in zip(net.variables, encoded.codes[:, 0], strict=False) if code >= 0}
    observed -= {net.variables[index] for index in encoded.intervals}
    future = find_future_variables(net, observed)
    if candidates is None:
        excluded = {target, *observed, *net.utilities, *future, *(() if target else net.continuous)}
        names = [name for name in net.variables if name not in excluded]
    else:
        names = encoded.network.get_names(encoded.network.get_indices(candidates))
    check_observable(names, future)
    unobserved, values = [name for name in names if name not in observed], dict.fromkeys(names, 0.0)
    if target is None:
        return InformationValues(sort_descending(values | _compute_utility_gains(net, encoded, unobserved)), "utility")
    if target in observed:
        raise InvalidEvidence(f"the target {target!r} is in the evidence; leave it out to learn about it")
    is_gaussian = encoded.network.all_continuous and not encoded.intervals
    compute_bits = _compute_gaussian_information if is_gaussian else _compute_mutual_information
    bits = compute_bits(encoded, encoded.network.indices[target], encoded.network.get_indices(unobserved))
    values.update(zip(unobserved, np.where(bits > _MIN_BITS, bits, 0).tolist(), strict=True))
    return InformationValues(sort_descending(values), "bits")


def _compute_utility_gains(net: Network, encoded: EncodedEvidence, names: list[str]) -> dict[str, float]:
    """Solve the diagram for each state of each variable, and average the gains by the states' probabilities."""
    for name in names:
        if not net.states(name):
            raise InvalidEvidence(f"a policy takes discrete variables only, and {name!r} is continuous; bin it")
    network, before, gains = encoded.network, run_backward_induction(net, encoded), {}
    names = [name for name in names if name in before.informative]
    marginals = compute_marginals(encoded, network.get_indices(names)) if names else np.zeros(0)
    with report_progress("Valuing information", len(names)) as advance:
        for name in names:
            gain, magnitude = -before.expected_utility, before.utility_magnitude
            for code, probability in enumerate(marginals[network.state_slices[name]].tolist()):
                if probability > 0:
                    after = run_backward_induction(net, encoded.with_value(network.indices[name], code))
                    gain += probability * after.expected_utility
                    magnitude += probability * after.utility_magnitude
            gains[name] = gain if gain > RELATIVE_TOLERANCE * magnitude else 0.0
            advance(1)
    return gains


def _compute_gaussian_information(encoded: EncodedEvidence, target: int, candidates: list[int]) -> FloatArray:
    """Return the bits in a Gaussian network, where conditional variances do not depend on the observed value."""
    names = encoded.network.names
    before = compute_exact_posteriors(encoded, [target, *candidates])
    after = compute_exact_posteriors(encoded.with_value(target, before[names[target]].mean), [target, *candidates])
    sds = np.array([[answer[names[index]].sd for index in candidates] for answer in (before, after)])
    with np.errstate(divide="ignore", invalid="ignore"):
        bits: FloatArray = np.log2(sds[0] / sds[1])
    return bits


def _compute_mutual_information(encoded: EncodedEvidence, target: int, candidates: list[int]) -> FloatArray:
    """Return the bits by symmetry of mutual information: one query per target outcome serves all candidates."""
    network = encoded.network
    discrete = [index for index in candidates if not network.is_continuous[index]]
    continuous = [index for index in candidates if network.is_continuous[index]]
    before = compute_exact_posteriors(encoded, list(dict.fromkeys([target, *continuous])))
    probabilities = compute_marginals(encoded, discrete)[: network.state_count]
    prior = before[network.names[target]]
    is_discrete = isinstance(prior, dict)
    pairs = enumerate(prior.values()) if is_discrete else zip(*_discretise_posterior(prior)[:2], strict=True)
    possible = [(outcome, weight) for outcome, weight in pairs if weight > _MIN_PROBABILITY]
    bits, state_offsets = np.zeros(len(network.names)), network.tables.state_offsets[: len(network.names)]
    with report_progress("Valuing information", len(possible)) as advance:
        for outcome, weight in possible:
            conditioned = encoded.with_value(target, outcome)
            if discrete:
                after = compute_marginals(conditioned, discrete)[: network.state_count]
                terms = _compute_divergence_terms(after, after, probabilities)
                bits[discrete] += weight * np.add.reduceat(terms, state_offsets)[discrete]
            for name, posterior in compute_exact_posteriors(conditioned, continuous).items() if continuous else ():
                bits[network.indices[name]] += weight * _compute_divergence(posterior, before[name])
            advance(1)
    return bits[candidates]


def _compute_divergence(after: ContinuousPosterior, before: ContinuousPosterior) -> float:
    """Return the Kullback-Leibler divergence of `after` from `before`, in bits."""
    points, weights, is_atom = _discretise_posterior(after)
    numerators, denominators = after.pdf(points), before.pdf(points)
    if len(atoms := points[is_atom]):
        numerators[is_atom], denominators[is_atom] = (
            posterior.cdf(atoms) - posterior.cdf(np.nextafter(atoms, -np.inf)) for posterior in (after, before)
        )
    return float(_compute_divergence_terms(weights, numerators, denominators).sum())


@np.errstate(divide="ignore", invalid="ignore", over="ignore")
def _compute_divergence_terms(weights: FloatArray, after: FloatArray, before: FloatArray) -> FloatArray:
    """Return the terms of a divergence. `after` and `before` are probabilities or densities."""
    return np.where((weights > _MIN_PROBABILITY) & (after > 0), weights * np.log2(after / before), 0)


def _discretise_posterior(posterior: ContinuousPosterior) -> tuple[FloatArray, FloatArray, BoolArray]:
    """Return the centres and probabilities of narrow cells, and whether each cell is a point mass."""
    weights, means, sds = np.array(posterior.components).T
    atoms, has_density = means[sds == 0], (sds > 0) & (weights > _MIN_CELL_PROBABILITY / len(weights))
    # Edges are multiples of a power of two, so that overlapping components share them.
    widths = 2 ** np.floor(np.log2(sds[has_density] * _MAX_CELL_WIDTH))
    ends = np.array([means - _GRID_RADIUS * sds, means + _GRID_RADIUS * sds])[:, has_density]
    spans, edges = np.array([widths, *np.round(ends / widths / 4)]), {*atoms, *np.nextafter(atoms, -np.inf)}
    for width, low, high in set(zip(*spans.tolist(), strict=True)):
        edges.update(((4 * low + np.arange(4 * (high - low) + 1)) * width).tolist())
        if len(edges) > _MAX_CELLS:
            raise TooComplex(
                f"a mixture of {len(weights):,} distinct components is too large to integrate; "
                "observe more of its discrete causes, or name discrete candidates and a discrete target"
            )
    sorted_edges = np.sort(np.fromiter(edges, np.float64))
    probabilities, is_atom = np.diff(posterior.cdf(sorted_edges)), np.isin(sorted_edges[1:], atoms)
    centres = np.where(is_atom, sorted_edges[1:], (sorted_edges[:-1] + sorted_edges[1:]) / 2)
    return centres, np.where(probabilities > _MIN_CELL_PROBABILITY, probabilities, 0), is_atom
