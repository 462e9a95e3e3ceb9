"""Posteriors for any kind of network, as the bars, density curves and captions that a diagram shows."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bayeswatch import limits
from bayeswatch.errors import InvalidEvidence
from bayeswatch.formatting import format_number
from bayeswatch.inference.evidence import Evidence, get_items, is_missing_value
from bayeswatch.inference.posteriors import Answer
from bayeswatch.inference.query import query
from bayeswatch.model.dynamic_network import DynamicNetwork, format_step_name
from bayeswatch.model.network import Network
from bayeswatch.model.variable import to_variable_name
from bayeswatch.plot.labels import format_short_percent
from bayeswatch.temporal.unrolling import unroll
lazy from bayeswatch.decisions.decide import decide

DEFAULT_STEPS = 3
_CURVE_POINTS = 61
_MAX_LISTED = 4


class CardPosterior(NamedTuple):
    """The content of one card. The field names are also the JSON keys that the web page reads."""

    name: str
    probabilities: Sequence[float] = ()
    """The probability of each state."""
    percentages: Sequence[str] = ()
    """Those probabilities as percentages."""
    summary: str = ""
    curve: Sequence[float] = ()
    """Equally spaced samples of the density, scaled to a maximum of 1."""
    range_labels: Sequence[str] = ()
    """The values at the two ends of the curve."""


def to_static_network(net: Network | DynamicNetwork, steps: int = DEFAULT_STEPS) -> Network:
    if isinstance(net, Network):
        return net
    max_steps = max(DEFAULT_STEPS, limits.MAX_DRAWN_VARIABLES // len(net.variables))
    if type(steps) is not int or not 1 <= steps <= max_steps:
        raise InvalidEvidence(f"steps must be an integer from 1 to {max_steps:,} for this network, got {steps!r}")
    return unroll(net, steps)


def group_names_by_step(net: Network | DynamicNetwork, steps: int) -> list[list[str]]:
    if isinstance(net, Network):
        return []
    return [[format_step_name(name, step) for name in net.changing] for step in range(steps)]


def apply_optimal_policy(net: Network, evidence: Evidence | None, **options: Any) -> tuple[Network, list[str]]:
    """Return `net` with optimal policies as CPDs, so that every variable has a posterior, and captions about them."""
    if not net.decisions:
        return net, []
    strategy = decide(net, evidence, **options)
    utility = format_number(strategy.expected_utility)
    if strategy.next is None:
        return strategy.network, [f"The expected utility is {utility}."]
    policy, options = strategy.policy[strategy.next], strategy.options
    if strategy.expected_utility - max(options.values()) > 1e-9 * max(map(abs, options.values())) and policy.sees:
        best = f"depends on {', '.join(policy.sees)}, with an expected utility of {utility}"
        if len(policy) <= _MAX_LISTED:
            rules = (f"{option} if {policy.format_history(history)}" for history, option in policy.iter_choices())
            best += f": {'; '.join(rules)}"
    else:
        others = [f"{option} gives {format_number(options[option])}" for option in options if option != strategy.best]
        best = f"is {strategy.best}, with an expected utility of {utility}"
        best += f" ({', '.join(others[:_MAX_LISTED])})" if others else ""
    assumption = "The bars assume that each open decision is made as well as it can be."
    return strategy.network, [f"The best choice for {strategy.next} {best}.", assumption]


def get_observed_names(assignment: Evidence | None, parameter_name: str) -> set[str]:
    """Return the variables to which evidence or an intervention assigns a value."""
    items = get_items(assignment, parameter_name)
    return {to_variable_name(name) for name, value in items if not is_missing_value(value)}


def query_with_captions(
    net: Network, names: Sequence[str], evidence: Evidence | None, do: Evidence | None = None, **options: Any
) -> tuple[Answer, list[str]]:
    """Return the posteriors of `names`, and captions on decisions and quantities. `options` are `series`, `as_of`."""
    if net.decisions and get_observed_names(do, "do"):
        raise InvalidEvidence("do cannot be drawn on a network with decisions; give a decision as evidence to make it")
    decided, captions = apply_optimal_policy(net, evidence, **options)
    answer = query(decided, names, evidence, do=do, **options)
    return answer, captions + [f"{name} is {format_number(answer.quantities[name])}." for name in net.quantities]


def summarise_posterior(name: str, posterior: Any, is_utility: bool = False) -> CardPosterior:
    if isinstance(posterior, Mapping):
        return CardPosterior(name, list(posterior.values()), list(map(format_short_percent, posterior.values())))
    if is_utility:
        return CardPosterior(name, summary=f"expected {format_number(posterior.mean)}")
    low, high = posterior.quantile(np.array([0.001, 0.999]))
    digits = 3 + int(np.clip(np.log10(abs(posterior.mean) / posterior.sd + 1), 0, 6)) if posterior.sd else 6
    summary = format_number(posterior.mean, digits) + (f" ± {format_number(posterior.sd, 2)}" if posterior.sd else "")
    if not low < high:
        spike = [float(index == _CURVE_POINTS // 2) for index in range(_CURVE_POINTS)]
        return CardPosterior(name, summary=summary, curve=spike)
    # Differences of the CDF include point masses, which the density omits.
    edges = low + (high - low) * np.linspace(-0.05, 1.05, _CURVE_POINTS + 1)
    masses = np.diff(posterior.cdf(edges))
    range_labels = [format_number(edges[index], digits - 1) for index in (0, -1)]
    curve = (masses / (masses.max() or 1)).round(3).tolist()
    return CardPosterior(name, summary=summary, curve=curve, range_labels=range_labels)
