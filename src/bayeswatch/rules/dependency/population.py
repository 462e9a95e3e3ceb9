"""The joint distribution of a dependency's parents, aggregated into cells to which the same statistics apply."""

from collections.abc import Sequence
from copy import copy
from itertools import compress
from typing import Self

import numpy as np

from bayeswatch.array_types import BoolArray, FloatArray
from bayeswatch.model.variable import Variable
from bayeswatch.rules.dependency.rule import DependencyRule
from bayeswatch.rules.dependency.statistics import AchievedRatios


class Population:
    """A cell has one group of each parent: the states that one statistic lists, or the unlisted reference states.

    Attributes:
        statistics: The rule's statistics.
        prevalence: The marginal probability of the outcome.
        mass: The probability of each cell.
        in_group: For each statistic, a mask of the cells in its group.
        in_reference: For each statistic, a mask of the cells in its reference group.
        group_mass: The probability of each statistic's group.
        reference_mass: The probability of each statistic's reference group.
    """

    def __init__(self, rule: DependencyRule, parents: Sequence[Variable], joint: FloatArray) -> None:
        self.statistics, self.prevalence = rule.statistics, rule.outcome_prevalence
        self._groups = [rule.assign_groups(parent) for parent in parents]
        self._shape = [int(groups.max()) + 1 for groups in self._groups]
        self.mass = self.sum_into_cells(joint)
        cell_groups = np.indices(self._shape, np.int32).reshape(len(parents), len(self.mass))
        axes = [rule.parents.index(statistic.parent) for statistic in self.statistics]
        group_ids = np.array([axes[: index + 1].count(axis) for index, axis in enumerate(axes)], np.int32)
        self._group_indices = list(zip(axes, group_ids.tolist(), strict=True))
        self.in_group = cell_groups[axes] == group_ids[:, None]
        self.in_reference = cell_groups[axes] == 0
        self.group_mass: FloatArray = self.in_group @ self.mass
        self.reference_mass: FloatArray = self.in_reference @ self.mass

    def select_statistics(self, mask: BoolArray) -> Self:
        """Return a population with the same cells and only the statistics in `mask`."""
        subset = copy(self)
        subset.statistics = tuple(compress(self.statistics, mask))
        subset._group_indices = list(compress(self._group_indices, mask))
        subset.in_group, subset.in_reference = self.in_group[mask], self.in_reference[mask]
        subset.group_mass, subset.reference_mass = self.group_mass[mask], self.reference_mass[mask]
        return subset

    def sum_into_cells(self, by_state: FloatArray) -> FloatArray:
        """Sum an array shaped `(*parent states,)` over the configurations in each cell."""
        for axis, groups in enumerate(self._groups):
            membership = groups[:, None] == np.arange(self._shape[axis])
            by_state = np.moveaxis(np.tensordot(by_state, membership, (axis, 0)), -1, axis)
        return by_state.ravel()

    def expand_to_states(self, by_cell: FloatArray) -> FloatArray:
        """Expand one row per cell into a CPT over the parents' states."""
        return by_cell.reshape(*self._shape, -1)[np.ix_(*self._groups)]

    def get_cell_rows(self, table: FloatArray) -> FloatArray:
        """Return one row of the CPT `table` per cell, which inverts `expand_to_states`."""
        first_states = [np.unique(groups, return_index=True)[1] for groups in self._groups]
        return table[np.ix_(*first_states)].reshape(len(self.mass), -1)

    def compute_risks(self, outcome_mass: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the risks in each statistic's group and reference group. `outcome_mass` is P(cell, outcome)."""
        return self.in_group @ outcome_mass / self.group_mass, self.in_reference @ outcome_mass / self.reference_mass

    def measure_ratios(self, rows: FloatArray) -> list[AchievedRatios]:
        """Return each statistic's crude and adjusted ratio. `rows` has a row per cell, with the outcome first.

        A stratum is a combination of the other parents' states. The adjusted ratio is the geometric mean of the
        strata's ratios, weighted by their probabilities, over those in which both compared groups are possible.
        """
        mass = self.mass.reshape(self._shape)
        log_risks, log_complements = np.log(np.maximum(rows.T, 1e-300)).reshape(2, *self._shape)
        logits = log_risks - log_complements
        stratum_masses = [mass.sum(axis) for axis in range(mass.ndim)]
        risks, reference_risks = self.compute_risks(self.mass * rows[:, 0])
        results = []
        for index, (statistic, (axis, group)) in enumerate(zip(self.statistics, self._group_indices, strict=True)):
            is_comparable = (mass.take(group, axis) > 0) & (mass.take(0, axis) > 0)
            is_separable = bool(is_comparable.any())
            weights = stratum_masses[axis] * (is_comparable | (not is_separable))
            link = logits if statistic.is_odds_ratio else log_risks
            adjusted = np.exp(np.vdot(weights, link.take(group, axis) - link.take(0, axis)) / weights.sum())
            crude = statistic.compute_ratio(float(risks[index]), float(reference_risks[index]))
            results.append(AchievedRatios(statistic, crude, float(adjusted), is_separable))
        return results
