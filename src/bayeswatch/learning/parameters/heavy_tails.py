"""Variances of conditional Gaussians whose residuals are skewed or heavy-tailed.

The likelihood ratio of a narrow and a wide normal grows with the square of a value. Where the data is not normal, that
ratio overrules all other evidence, so the variances of such a variable's configurations are brought closer together.
"""

import math
from collections.abc import Mapping
from functools import partial

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.jit import kernel
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset
from bayeswatch.learning.parameters.priors import with_cpds
from bayeswatch.learning.parameters.shrinkage import Shrinkage, compute_floor_limit
from bayeswatch.learning.statistics.array_types import Array
from bayeswatch.learning.statistics.group_moments import compute_configurations
from bayeswatch.model.distributions.least_squares import find_exact_fits
from bayeswatch.model.distributions.linear_gaussian import LinearGaussian
from bayeswatch.model.network import Network

_OUTLIER_MARGIN = 14
"""Of n normal cases, one has a squared z-score above 2 log(n) plus this margin with a probability of about 1e-4."""
_MIN_JARQUE_BERA, _MIN_DEPARTURE = 25, 0.1
"""Residuals are non-normal if the Jarque-Bera statistic and skewness² + excess kurtosis² / 4 both exceed these."""
_HOMOSCEDASTIC_RATIO = 0.9
"""The rows are not read for a variable whose lowest standard deviation is above this fraction of its highest."""

type _GaussianFamily = tuple[tuple[str, ...], LinearGaussian]


def adjust_for_tails(shrinkage: Mapping[str, Shrinkage], data: BaseDataset, net: Network) -> Network:
    """Return `net` with the variances of the variables in `shrinkage` adjusted to their residuals in `data`."""
    families: dict[str, _GaussianFamily] = {}
    for name, settings in shrinkage.items():
        gaussian = net.node(name).gaussian
        if gaussian and settings.mask.any() and gaussian.sds.min() < _HOMOSCEDASTIC_RATIO * gaussian.sds.max():
            families[name] = net.parents(name), gaussian
    if not families:
        return net
    max_squared_z = 2 * math.log(max(data.total_weight, 1)) + _OUTLIER_MARGIN
    summarise, cpds = partial(_summarise_residuals, families, max_squared_z), {}
    summaries = data.partitions.map_reduce(summarise, merge=_merge_summaries)
    for (name, (_, gaussian)), summary in zip(families.items(), summaries, strict=True):
        assert gaussian.moments is not None
        previous = shrinkage[name]
        # An outlier in one configuration can occur in any, so the floor is common to them all.
        floor = min(max(summary[-1] / max_squared_z, previous.min_variance), compute_floor_limit(gaussian.moments))
        settings = Shrinkage(previous.mask, previous.is_non_normal or _is_non_normal(summary[:-1]), floor)
        cpds[name] = settings.apply_tail_adjustment(name, gaussian)
    return with_cpds(net, cpds)


def _summarise_residuals(families: Mapping[str, _GaussianFamily], max_squared_z: float, data: Dataset) -> FloatArray:
    """Return, per family, the sums of the z-scores' powers 0 to 4, and the largest squared residual of an outlier."""
    summaries = np.zeros((len(families), 6))
    for summary, (name, (parents, gaussian)) in zip(summaries, families.items(), strict=True):
        assert gaussian.moments is not None
        columns, discrete_count = [*map(data.get_column_index, (*parents, name))], gaussian.sds.ndim
        groups, _ = compute_configurations(data, columns[:discrete_count], columns[discrete_count:])
        intercepts, slopes, variances = gaussian.to_regressions()
        sds = np.sqrt(variances) * ~find_exact_fits(gaussian.moments)
        members = np.array(columns[discrete_count:], np.int64) - len(data.variables)
        parameters = np.ascontiguousarray(np.column_stack([slopes, intercepts, sds]))
        _accumulate_residuals(data.numbers, members, groups, data.row_weights, parameters, max_squared_z, summary)
    return summaries


@kernel
def _accumulate_residuals(
    values: Array, members: Array, groups: Array, weights: Array, parameters: Array, max_squared_z: float, out: Array
) -> None:
    """Write one summary to `out`. A row of `parameters` has a configuration's slopes, intercept and sd (0 skips it)."""
    predictor_count = len(members) - 1
    for row in range(len(groups)):
        group, power = groups[row], weights[row]
        if group < 0 or not power or not parameters[group, predictor_count + 1]:
            continue
        residual = values[members[predictor_count], row] - parameters[group, predictor_count]
        for predictor in range(predictor_count):
            residual -= parameters[group, predictor] * values[members[predictor], row]
        z_score = residual / parameters[group, predictor_count + 1]
        for exponent in range(5):
            out[exponent] += power
            power *= z_score
        if z_score * z_score > max_squared_z:
            out[5] = max(out[5], residual * residual)


def _merge_summaries(first: FloatArray, second: FloatArray) -> FloatArray:
    return np.column_stack([first[:, :-1] + second[:, :-1], np.maximum(first[:, -1], second[:, -1])])


def _is_non_normal(power_sums: FloatArray) -> bool:
    """Test the z-scores for skewness and heavy tails. Light tails do no harm."""
    if not (case_count := power_sums[0]):
        return False
    mean, second, third, fourth = power_sums[1:] / case_count
    if (variance := second - mean**2) <= 0:
        return False
    skewness = (third - 3 * mean * second + 2 * mean**3) / variance**1.5
    kurtosis = (fourth - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4) / variance**2
    departure = skewness**2 + max(kurtosis - 3, 0) ** 2 / 4
    return bool(departure > _MIN_DEPARTURE and case_count * departure / 6 > _MIN_JARQUE_BERA)
