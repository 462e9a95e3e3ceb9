"""Counterfactual queries: what a target would have been in an observed case, under an intervention."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import compress, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayeswatch.analysis.causal.causal_paths import find_path_variables
from bayeswatch.analysis.causal.noise_coupling import compute_transitions
from bayeswatch.analysis.causal.twin_network import build_twin_network, format_twin_name
from bayeswatch.analysis.results import MappingResult
from bayeswatch.analysis.targets import summarise_posterior
from bayeswatch.array_types import FloatArray
from bayeswatch.errors import InvalidEvidence, TooComplex, suggest_name
from bayeswatch.formatting import format_number, format_percent, join_words
from bayeswatch.inference.argument_checks import create_rng, validate_integer
from bayeswatch.inference.compiled_network import to_gaussian
from bayeswatch.inference.evidence import EncodedEvidence, Evidence, encode_evidence, parse_distribution, split_do
from bayeswatch.inference.posteriors import Answer, AnyPosterior, Posterior, dump_posterior
from bayeswatch.inference.query import query
from bayeswatch.model.distributions.discrete import DiscreteCPD, sample_states
from bayeswatch.model.network import Network
from bayeswatch.model.node import Node
lazy from bayeswatch.inference.gaussian_mixture import ContinuousPosterior
lazy from bayeswatch.inference.sample import generate_sample_batches

_METHODS = ("exact", "sampling")
_MAX_SETTINGS = 1024
_DISCRETE_ASSUMPTION = (
    "a discrete variable has one uniform noise, which picks its state from the cumulative probabilities in state order"
)
_CONTINUOUS_ASSUMPTION = "a continuous variable keeps its residual, counted in standard deviations"
WorldSamples = Mapping[str, NDArray[Any]]
"""Each variable's state code or value in each sample."""


@dataclass(frozen=True, eq=False, repr=False)
class Counterfactual(MappingResult[str, Any]):
    """A mapping from each target to its counterfactual posterior.

    Attributes:
        entries: The counterfactual posteriors by target.
        factual: The posteriors of the same targets in the factual world.
        intervention: A description of `do`.
        assumption: A description of the noise model that couples the two worlds. Data cannot test it.
        samples: The number of samples behind an estimate, or None if the result is exact.
    """

    entries: dict[str, AnyPosterior]
    factual: Answer
    intervention: str
    assumption: str
    samples: int | None

    _columns = ("variable", "state", "factual", "counterfactual")

    def to_dict(self) -> dict[str, Any]:
        """Return both worlds' posteriors, `assumption` and `samples`, for JSON."""
        posteriors = {name: dump_posterior(posterior) for name, posterior in self.items()}
        worlds = {"counterfactual": posteriors, "factual": self.factual.to_dict()}
        return {**worlds, "assumption": self.assumption, "samples": self.samples}

    def _get_rows(self) -> Sequence[Sequence[object]]:
        factual = {name: summarise_posterior(posterior) for name, posterior in self.factual.items()}
        return [
            (name, state, factual[name][state], statistic)
            for name, posterior in self.items()
            for state, statistic in summarise_posterior(posterior).items()
        ]

    def _get_note(self) -> str:
        notes = [verdict.sentence for verdict in self.factual.anomalies.values()]
        if self.samples:
            error = format_number(0.5 / self.samples**0.5, 2)
            notes.append(f"Approximate: {self.samples:,} draws, so a probability's standard error is at most {error}.")
        return "\n".join([f"Counterfactual: had it been that {self.intervention}.", self.assumption, *notes])


def counterfactual(
    net: Network,
    targets: str | Iterable[str] | None,
    evidence: Evidence | None,
    do: Evidence,
    *,
    series: Mapping[str, Any] | None = None,
    as_of: object = None,
    method: str = "exact",
    samples: int = 100_000,
    seed: int | None = None,
) -> Counterfactual:
    """Compute what the targets would have been in the case that `evidence` describes, under the intervention `do`.

    The arcs are assumed to be causal, and each variable's noise to be the same in the factual and counterfactual
    worlds. A discrete variable's noise is one uniform variate, which its inverse CDF maps to a state in state order. A
    continuous variable's noise is its standardised residual.

    Args:
        net: The network.
        targets: The names of the variables to query, or None for all.
        evidence: The findings in the factual world, by variable name. They may contradict `do`.
        do: Interventions by variable name. Each is a state, a number, or a mapping from state to probability for a
            stochastic intervention.
        series: Time series by variable name. The verdict of each variable's monitor is entered as evidence.
        as_of: The time at which the monitors evaluate `series`, by default now.
        method: The inference method: "exact" (a twin network) or "sampling".
        samples: The number of independent samples for the sampling method.
        seed: The seed of the random number generator. By default the samples differ between calls.

    Returns:
        The counterfactual and factual posteriors of the targets.

    Raises:
        InvalidEvidence: If a variable, state or argument is invalid.
        ImpossibleEvidence: If the evidence has probability zero.
        TooComplex: If the twin network would exceed a limit, or `do` has more than 1,024 joint states.
    """
    encoded, (settings, description) = encode_evidence(net, evidence, series, as_of=as_of), _list_settings(net, do)
    if method not in _METHODS:
        raise InvalidEvidence(f"there is no method {method!r}; {suggest_name(method, _METHODS)}")
    factual = query(net, targets, evidence, series=series, as_of=as_of)
    sample_count = None
    if method == "exact":
        results = [_query_twin_network(encoded, setting, list(factual)) for _, setting in settings]
    else:
        sample_count, rng = validate_integer(samples, "samples"), create_rng(seed)
        estimate = partial(_sample_counterfactuals, encoded, list(factual), sample_count, rng)
        results = [estimate(setting) for _, setting in settings]
    weights = [weight for weight, _ in settings]
    posteriors = {name: factual[name] for name in factual}
    posteriors |= {name: _mix_posteriors(weights, [result[name] for result in results]) for name in results[0]}
    has_kind = any(node.distribution.factors for node in net.nodes.values()), net.continuous, net.decisions
    kinds = compress((_DISCRETE_ASSUMPTION, _CONTINUOUS_ASSUMPTION, "a decision stays as it was made"), has_kind)
    assumption = f"Assumed: the arcs are causal and the noise is the same in both worlds; {'; '.join(kinds)}."
    return Counterfactual(posteriors, factual, description, assumption, sample_count)


def _list_settings(net: Network, do: Evidence) -> tuple[list[tuple[float, dict[str, float]]], str]:
    """Return each joint setting of `do`, as codes or values, with its probability; and a description of `do`."""
    values, distributions = split_do(do)
    fixed = encode_evidence(net, None, do=values)
    options: dict[str, list[tuple[float, float]]] = {}
    phrases = list(map(fixed.format_finding, fixed.intervened))
    for index in fixed.intervened:
        variable = fixed.network.variables[index]
        options[variable.name] = [(1.0, float((fixed.codes if variable.states else fixed.continuous_values)[index, 0]))]
    for name, probabilities in distributions.items():
        distribution = parse_distribution(variable := net.node(name).variable, probabilities)
        options[variable.name] = [(p, code) for code, p in enumerate(distribution.tolist()) if p]
        states = [f"{variable.states[int(code)]} ({format_percent(p)})" for p, code in options[variable.name]]
        phrases.append(f"{variable.name}={join_words(states, 'or')}")
    if not options:
        raise InvalidEvidence("a counterfactual needs do to have at least one intervention")
    if (count := math.prod(map(len, options.values()))) > _MAX_SETTINGS:
        raise TooComplex(f"do has {count:,} joint states, and a counterfactual takes at most {_MAX_SETTINGS:,}")
    settings = []
    for choice in product(*options.values()):
        weights, setting = zip(*choice, strict=True)
        settings.append((math.prod(weights), dict(zip(options, setting, strict=True))))
    return settings, join_words(phrases)


def _mix_posteriors(weights: Sequence[float], posteriors: Sequence[Any]) -> Any:
    if len(posteriors) == 1:
        return posteriors[0]
    parts = list(zip(weights, posteriors, strict=True))
    if isinstance(first := posteriors[0], Posterior):
        return Posterior({state: math.fsum(weight * part[state] for weight, part in parts) for state in first})
    return type(first).from_mixture(parts)


def _query_twin_network(encoded: EncodedEvidence, setting: Mapping[str, float], targets: list[str]) -> dict[str, Any]:
    """Return the exact counterfactual posteriors of the targets that `setting` affects."""
    net, findings = encoded.source, encoded.get_findings()
    codes = zip(net.variables, encoded.codes[:, 0].tolist(), strict=False)
    observed_codes = {name: code for name, code in codes if code >= 0 and net.states(name)}
    twin, changed = build_twin_network(net, targets, list(findings), observed_codes, setting)
    if not (affected := [name for name in targets if name in changed]):
        return {}
    for name in filter(net.states, changed & setting.keys()):
        findings[format_twin_name(name)] = net.states(name)[int(setting[name])]
    answer = query(Network(twin), map(format_twin_name, affected), findings)
    return {name: answer[format_twin_name(name)] for name in affected}


def _sample_counterfactuals(
    encoded: EncodedEvidence, targets: list[str], samples: int, rng: np.random.Generator, setting: Mapping[str, float]
) -> dict[str, Posterior | ContinuousPosterior]:
    """Estimate the counterfactual posteriors of the targets that `setting` affects.

    Each sample of the factual world is replayed with the same noise.
    """
    net = encoded.source
    changed = find_path_variables(net, setting, targets)
    nodes = [net.node(name) for name in net.graph.order if name in changed and name not in setting]
    sampled: dict[str, list[NDArray[Any]]] = {name: [] for name in targets if name in changed}
    for codes, values in generate_sample_batches(encoded, samples, rng) if sampled else ():
        old = {name: (codes if net.states(name) else values)[index] for index, name in enumerate(net.variables)}
        new = old | {name: np.full(len(old[name]), value, old[name].dtype) for name, value in setting.items()}
        for node in nodes:
            new[node.variable.name] = _resample_node(node, old, new, rng)
        for name, batches in sampled.items():
            batches.append(new[name].copy())
    return {name: _build_posterior(net.states(name), np.concatenate(batches)) for name, batches in sampled.items()}


def _resample_node(node: Node, old: WorldSamples, new: WorldSamples, rng: np.random.Generator) -> NDArray[Any]:
    """Sample `node` given its parents in `new`, with the noise that its value and parents in `old` imply."""
    factual, parent_values = old[node.variable.name], [[world[name] for name in node.parents] for world in (old, new)]
    count, cpd = len(factual), node.distribution
    if isinstance(cpd, DiscreteCPD):
        rows = np.ascontiguousarray(np.vstack([cpd.compute_probabilities(values, count) for values in parent_values]))
        indices = np.arange(count, dtype=np.int32)
        return sample_states(compute_transitions(rows, indices, indices + count, factual.astype(np.int32)), rng)
    (mean, sd), (new_mean, new_sd) = map(to_gaussian(node).compute_mean_and_sd, parent_values)
    residuals: FloatArray = np.divide(factual - mean, sd, out=rng.standard_normal(count), where=sd > 0)
    return new_mean + new_sd * residuals


def _build_posterior(states: tuple[str, ...], values: NDArray[Any]) -> Posterior | ContinuousPosterior:
    if states:
        return Posterior(zip(states, (np.bincount(values, minlength=len(states)) / len(values)).tolist(), strict=True))
    return ContinuousPosterior(np.column_stack([np.full(len(values), 1 / len(values)), values, np.zeros(len(values))]))
