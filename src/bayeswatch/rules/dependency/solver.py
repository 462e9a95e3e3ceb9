"""Solving the dependencies of a network, each on the joint distribution of its parents, and reporting conflicts."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.errors import InvalidNetwork
from bayeswatch.formatting import format_number, join_words
from bayeswatch.model.network import Network
from bayeswatch.model.node import Node
from bayeswatch.model.state_order import is_absence_first
from bayeswatch.model.validation import ValidationErrors
from bayeswatch.progress import check_cancelled
from bayeswatch.rules.base import RuleContext
from bayeswatch.rules.dependency.adjusted import solve_adjusted
from bayeswatch.rules.dependency.crude import solve_crude, solve_nearest
from bayeswatch.rules.dependency.population import Population
from bayeswatch.rules.dependency.rule import CachedSolution, DependencyRule
from bayeswatch.rules.dependency.statistics import AchievedRatios
lazy from bayeswatch.inference.family_marginals import FamilyMarginals


def solve_dependencies(net: Network, errors: ValidationErrors) -> dict[str, Node]:
    """Return the solved node of each dependency. A cached solution is reused if the rule and its ancestors match it."""
    decision_descendants = net.graph.descendants(*net.decisions)
    solved, digests, marginals = dict[str, Node](), dict[str, str](), None
    for name in net.graph.order:
        node = net.node(name)
        # Saved files store digests of this text, so any change to its format invalidates their cached solutions.
        digest_text = repr((node.variable, [digests[parent] for parent in node.parents]))
        if not isinstance(rule := node.rule, DependencyRule):
            digests[name] = _compute_digest(digest_text, *(factor.table for factor in node.distribution.factors))
            continue
        if name in decision_descendants:
            decision = next(filter(net.graph.ancestors(name).__contains__, net.decisions))
            reason = f"it depends on the decision {decision!r}, whose frequency is not known"
            raise InvalidNetwork(f"the statistics of {name!r} are about a population, but {reason}; give it a table")
        stated = [(statistic.parent, statistic.states, statistic.stated_values) for statistic in rule.statistics]
        digest_text += repr((stated, rule.prevalence, rule.on_conflict))
        if rule.outcome_order[0]:
            digest_text += repr(rule.outcome)
        if rule.solution and rule.solution.digest == _compute_digest(digest_text, rule.solution.table):
            table = rule.solution.table
        else:
            if marginals is None:
                # The first use imports the engine, which is slow and which a saved network does not need.
                marginals = FamilyMarginals(_select_chance_nodes(net).with_nodes(solved.values()))
            check_cancelled()
            context = replace(RuleContext.from_network(net, name), errors=errors)
            table = solve_dependency(rule, context, marginals.compute_marginal(name).sum(axis=-1))
        if marginals is not None:
            marginals.replace_table(name, table)
        digests[name] = _compute_digest(digest_text, table)
        rule = replace(rule, solution=CachedSolution(digests[name], table))
        solved[name] = Node.from_table(node.variable, node.parents, table, rule)
    return solved


def _select_chance_nodes(net: Network) -> Network:
    """Return the subnetwork of the discrete chance variables that no decision affects."""
    excluded = {*net.continuous, *net.utilities, *net.decisions, *net.graph.descendants(*net.decisions)}
    return Network(node for name, node in net.nodes.items() if name not in excluded) if excluded else net


def _compute_digest(text: str, *tables: FloatArray) -> str:
    digest = hashlib.blake2b(text.encode(errors="replace"), digest_size=12)
    for table in tables:
        digest.update(repr(table.shape).encode() + table.astype("<f8").tobytes())
    return digest.hexdigest()


def solve_dependency(rule: DependencyRule, context: RuleContext, parents_joint: FloatArray) -> FloatArray:
    """Return the rule's CPT. After adding an error it returns the nearest one, so that descendants can be checked."""
    population, prevalence = Population(rule, context.parents, parents_joint), rule.outcome_prevalence
    if error := _find_outcome_error(rule) or _find_empty_group_error(population):
        context.add_error(error)
        return np.broadcast_to([prevalence, 1 - prevalence], context.shape)[..., rule.outcome_order]
    if any(statistic.adjusted for statistic in rule.statistics):
        rows = solve_adjusted(population)
    else:
        rows = solve_nearest(population) if (exact_rows := solve_crude(population)) is None else exact_rows
    if rule.on_conflict == "raise":
        _report_conflicts(rule, context, population.measure_ratios(rows))
    return population.expand_to_states(rows[:, rule.outcome_order])


def _find_outcome_error(rule: DependencyRule) -> str | None:
    if rule.outcome is not None or rule.is_from_version_1 or not is_absence_first(rule.states):
        return None
    first, second = rule.states
    hint = f"set outcome to {second!r} or {first!r} (outcome={second!r} in Python, outcome: {second} in a file)"
    return f"its prevalence lists {first!r} first, so its statistics could be about either state; {hint}"


def _find_empty_group_error(population: Population) -> str | None:
    masses = zip(population.statistics, population.group_mass, population.reference_mass, strict=True)
    for statistic, group_mass, reference_mass in masses:
        if min(group_mass, reference_mass) <= 0:
            empty_group = "its reference group" if group_mass else "that group"
            return f"it has a statistic where {statistic.group}, but in this network {empty_group} has probability 0"
    return None


def _report_conflicts(rule: DependencyRule, context: RuleContext, achieved: Sequence[AchievedRatios]) -> None:
    if conflicts := [ratios for ratios in achieved if not ratios.is_within_interval]:
        context.add_error(_describe_conflicts(conflicts, rule))
    elif not rule.is_from_version_1:
        for ratios in achieved:
            if ratios.is_reversed and ratios.statistic.adjusted is None:
                context.add_error(_describe_reversal(ratios, rule))


def _describe_conflicts(conflicts: Sequence[AchievedRatios], rule: DependencyRule) -> str:
    clauses = []
    for ratios in conflicts:
        group, label = ratios.statistic.group, ratios.statistic.label
        stated, nearest = format_number(ratios.statistic.get_ratio(), 9), format_number(ratios.achieved, 9)
        clauses.append(f"where {group}, the {label} is {stated}, and the nearest that works is {nearest}")
    hint = ""
    if any(ratios.statistic.adjusted and not ratios.statistic.is_odds_ratio for ratios in conflicts):
        hint = "Adjusted relative risks multiply, and no combination of states may have a risk above 1. "
    elif rule.parents[1:] and any(ratios.statistic.adjusted is None for ratios in conflicts):
        hint = "Ratios count as crude unless their entries set adjusted to true. "
    return (
        f"its statistics cannot all hold at a prevalence of {format_number(rule.outcome_prevalence)}: "
        f'{"; ".join(clauses)}. {hint}Change them, widen their intervals, or set on_conflict to "closest"'
    )


def _describe_reversal(ratios: AchievedRatios, rule: DependencyRule) -> str:
    statistic = ratios.statistic
    other_parents = join_words([parent for parent in rule.parents if parent != statistic.parent])
    if statistic.sensitivity is None:
        hint = "Add adjusted: true to each ratio that its study adjusted for the other factors, or adjusted: false"
    else:
        hint = "Correct the values, or add adjusted: false"
    return (
        f"the factor {statistic.parent!r} is reversed. Where {statistic.group}, a crude {statistic.measure} of "
        f"{format_number(statistic.get_ratio())} implies an adjusted one of {format_number(ratios.adjusted)}, "
        f"so with {other_parents} fixed it {'lowers' if ratios.adjusted < 1 else 'raises'} the risk. "
        f"{hint} to this entry to accept the reversal"
    )
