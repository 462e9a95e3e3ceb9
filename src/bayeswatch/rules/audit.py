"""Comparing each stated statistic with the value that the network achieves."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Annotated, Any, NamedTuple

from bayeswatch.formatting import format_number
from bayeswatch.inference.family_marginals import FamilyMarginals
from bayeswatch.inference.plain_data import AS_OBJECT, PlainResult
from bayeswatch.model.dynamic_network import DynamicNetwork
from bayeswatch.model.network import Network, validate_network
from bayeswatch.rules.arguments import describe_condition
from bayeswatch.rules.base import RuleContext
from bayeswatch.rules.dependency.population import Population
from bayeswatch.rules.dependency.rule import DependencyRule
from bayeswatch.rules.dependency.statistics import RATIO_TOLERANCE, AchievedRatios
from bayeswatch.rules.tabular import DiagnosticTestRule


class AuditStatus(StrEnum):
    HOLDS = "holds"
    WITHIN_INTERVAL = "within interval"
    CONFLICT = "conflict"
    DIFFERS = "differs"
    REVERSED = "reversed"

    __repr__ = str.__repr__


class AuditCheck(NamedTuple):
    """One stated statistic and its value in the network.

    Attributes:
        variable: The variable whose rule states the statistic.
        statistic: Its measure, such as "prevalence" or "relative risk".
        group: The condition that defines its group, or "everyone".
        stated: The value in the rule.
        achieved: The value in the network.
        status: "holds", "within interval" or "conflict". A sensitivity or specificity may be "differs", since
            `dependency` guarantees only their diagnostic odds ratio. A reversed risk factor is "conflict", or
            "reversed" if its entry has `adjusted: false`.
        crude: For a ratio, its value over the whole population.
        adjusted: For a ratio, its value with the other parents fixed.
    """

    variable: str
    statistic: str
    group: str
    stated: float
    achieved: float
    status: AuditStatus
    crude: float | None = None
    adjusted: float | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Audit(PlainResult):
    """The result of `audit`: a sequence of checks, one per stated statistic.

    Attributes:
        checks: Named tuples of `variable`, `statistic`, `group`, `stated`, `achieved`, `status`, `crude` and
            `adjusted`.
        reversals: The checks of crude ratios whose risk factors act against their stated direction once the other
            parents are fixed.
    """

    checks: list[Annotated[AuditCheck, AS_OBJECT]]
    reversals: list[Annotated[AuditCheck, AS_OBJECT]]

    _columns = AuditCheck._fields

    def __iter__(self) -> Iterator[AuditCheck]:
        return iter(self.checks)

    def __len__(self) -> int:
        return len(self.checks)

    def __getitem__(self, index: int) -> AuditCheck:
        return self.checks[index]

    @property
    def conflicts(self) -> list[AuditCheck]:
        """The checks of statistics that moved beyond their intervals, and of reversals that no entry accepts."""
        return [check for check in self.checks if check.status == AuditStatus.CONFLICT]

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to JSON-compatible data.

        Returns:
            The checks under "statistics" and the reversals under "reversals", each as a dictionary of its fields.
        """
        statistics, reversals = (list(map(AuditCheck._asdict, checks)) for checks in (self.checks, self.reversals))
        return {"statistics": statistics, "reversals": reversals}

    def _get_rows(self) -> Sequence[Sequence[object]]:
        return self.checks

    def _get_note(self) -> str:
        lines = [
            f"Reversed in {check.variable}: where {check.group}, the {check.statistic} is {format_number(check.stated)}"
            f" as stated, but {format_number(check.adjusted or 0)} with the other parents fixed."
            for check in self.reversals
        ]
        if any(check.status == AuditStatus.CONFLICT for check in self.reversals):
            lines.append("Add adjusted: true to ratios that their studies adjusted, or adjusted: false to crude ones.")
        return "\n".join(lines)


def audit(net: Network | DynamicNetwork) -> Audit:
    """Measure the statistics of every `dependency` and `diagnostic_test` rule by exact inference.

    Args:
        net: The network. A dynamic network is audited at its first time step, where its statistics are solved.

    Returns:
        Each stated statistic, with its achieved value and its status.

    Raises:
        InvalidNetwork: `net` is not a network.
        TooComplex: The joint distribution of a variable and its parents exceeds a limit.
    """
    net = net.first_step if isinstance(net, DynamicNetwork) else validate_network(net)
    checks, reversals = list[AuditCheck](), list[AuditCheck]()
    for name, node in net.nodes.items():
        if isinstance(node.rule, DependencyRule):
            checks += _audit_dependency(net, name, node.rule, reversals)
        elif isinstance(node.rule, DiagnosticTestRule):
            checks += _audit_diagnostic_test(net, name, node.rule)
    return Audit(checks, reversals)


def _build_check(name: str, statistic: str, group: str, stated: float, achieved: float) -> AuditCheck:
    holds = math.isclose(stated, achieved, rel_tol=RATIO_TOLERANCE)
    status = AuditStatus.HOLDS if holds else AuditStatus.CONFLICT
    return AuditCheck(name, statistic, group, stated, float(achieved), status)


def _replace_conflict(check: AuditCheck, status: AuditStatus) -> AuditCheck:
    return check._replace(status=status) if check.status == AuditStatus.CONFLICT else check


def _audit_dependency(net: Network, name: str, rule: DependencyRule, reversals: list[AuditCheck]) -> list[AuditCheck]:
    """Return the checks of `rule`, and append those of reversed risk factors to `reversals`."""
    joint = net.get_derived(FamilyMarginals).compute_marginal(name)
    population = Population(rule, RuleContext.from_network(net, name).parents, joint.sum(axis=-1))
    outcome_mass, complement_mass = (population.sum_into_cells(joint[..., index]) for index in rule.outcome_order)
    checks = [_build_check(name, "prevalence", "everyone", population.prevalence, outcome_mass.sum())]
    achieved = population.measure_ratios(population.get_cell_rows(net.table(name)[..., rule.outcome_order]))
    for ratios, group, reference in zip(achieved, population.in_group, population.in_reference, strict=True):
        statistic = ratios.statistic
        checks.append(_audit_ratio(name, ratios))
        if ratios.is_reversed:
            reversals.append(checks[-1])
        for measure, mass, cells in ("sensitivity", outcome_mass, group), ("specificity", complement_mass, reference):
            if (stated := statistic.stated_values.get(measure)) is not None:
                accuracy = mass[cells].sum() / mass[group | reference].sum()
                check = _build_check(name, measure, statistic.group, stated, accuracy)
                checks.append(_replace_conflict(check, AuditStatus.DIFFERS))
    return checks


def _audit_ratio(name: str, ratios: AchievedRatios) -> AuditCheck:
    statistic = ratios.statistic
    check = _build_check(name, statistic.label, statistic.group, statistic.get_ratio(), ratios.achieved)
    if ratios.is_within_interval and ratios.is_reversed:
        check = check._replace(status=AuditStatus.CONFLICT if statistic.adjusted is None else AuditStatus.REVERSED)
    elif ratios.is_within_interval:
        check = _replace_conflict(check, AuditStatus.WITHIN_INTERVAL)
    return check._replace(crude=ratios.crude, adjusted=ratios.adjusted)


def _audit_diagnostic_test(net: Network, name: str, rule: DiagnosticTestRule) -> Iterator[AuditCheck]:
    joint = net.get_derived(FamilyMarginals).compute_marginal(name)
    ((parent, states),) = rule.condition.items()
    condition_codes, group = list(map(net.node(parent).variable.find_code, states)), describe_condition(parent, states)
    for measure, stated, result in ("sensitivity", rule.sensitivity, 0), ("specificity", rule.specificity, 1):
        result_mass = joint[[(code in condition_codes) != result for code in range(len(joint))]].sum(axis=0)
        if result_mass.any():
            yield _build_check(name, measure, group, stated, result_mass[result] / result_mass.sum())
