"""The location and scale of each continuous variable, which make EM invariant to units and offsets."""

from functools import partial
from typing import NamedTuple

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset
from bayeswatch.learning.parameters.priors import ParameterPrior

_RESOLUTION_SAMPLE_SIZE, _MIN_PARTITION_SAMPLE_SIZE = 2**16, 2**12


class ColumnScale(NamedTuple):
    mean: float
    variance: float
    resolution: float
    """The median spacing of distinct values if some repeat, else 0. A much smaller standard deviation is spurious."""


type Scales = dict[str, ColumnScale]


def compute_scales(prior: ParameterPrior, data: BaseDataset) -> Scales:
    """Return each continuous variable's scale from its column and pseudo-observations, or else from its prior CPD."""
    names, scales = prior.net.continuous, {}
    column_moments, resolutions = data.column_statistics.select_columns(names).moments, _estimate_resolutions(data)
    for index, name in enumerate(names):
        moments, gaussian = column_moments.select_groups(slice(index, index + 1)), prior.get_gaussian(name)
        if name in prior.statistics:
            moments += prior.statistics[name].select_columns([-1]).pool_groups()
        if weight := moments.weights.item():
            mean = moments.means.item()
            scale = mean, moments.scatter.item() / weight or mean**2 or 1.0, resolutions.get(name, 0)
        else:
            scale = float(gaussian.intercepts.mean()), float(np.square(gaussian.sds).mean()) or 1.0, 0.0
        scales[name] = ColumnScale(*scale)
    return scales


def _estimate_resolutions(data: BaseDataset) -> dict[str, float]:
    """Return, for each continuous column, the smallest resolution of any partition."""
    if not data.continuous:
        return {}
    sample_size = max(_RESOLUTION_SAMPLE_SIZE // len(data.partitions), _MIN_PARTITION_SAMPLE_SIZE)
    resolutions = data.partitions.map_reduce(partial(_estimate_partition_resolutions, sample_size), merge=np.fmin)
    return dict(zip(data.continuous, np.nan_to_num(resolutions).tolist(), strict=True))


def _estimate_partition_resolutions(sample_size: int, partition: Dataset) -> FloatArray:
    stride, resolutions = max(1, len(partition) // sample_size), np.full(len(partition.continuous), np.nan)
    row_weights = partition.row_weights[::stride]
    for index, column in enumerate(partition.numbers[:, ::stride]):
        weights = ~np.isnan(column) * row_weights
        distinct, inverse = np.unique(column[weights > 0], return_inverse=True)
        if len(distinct) > 1 and np.bincount(inverse, weights[weights > 0]).max() >= 2:
            resolutions[index] = np.median(np.diff(distinct))
    return resolutions
