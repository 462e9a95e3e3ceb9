"""Random initial statistics for EM, from latent variables that are imputed from their continuous children."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.random import Generator

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.learning.datasets.dataset import Dataset
from bayeswatch.learning.parameters.priors import Statistics
from bayeswatch.learning.parameters.sufficient_statistics import compute_family_statistics
from bayeswatch.model.network import Network

_MAX_ROWS = 10_000
_MAX_KMEANS_ITERATIONS = 8
_FACTOR_NOISE = 0.3


def sample_initial_statistics(
    net: Network, data: Dataset, latent: Collection[str], families: Sequence[str], rng: Generator
) -> Statistics:
    """Return the statistics of those `families` whose `latent` members could be imputed.

    A discrete latent variable is imputed by k-means, and a continuous one by a random projection of its children.
    `data` has a column of missing values for each of `latent`.
    """
    rows = np.flatnonzero(data.row_weights)
    rows = rows if len(rows) <= _MAX_ROWS else rng.choice(rows, _MAX_ROWS, replace=False)
    codes, values, weights = data.codes.take(rows, axis=1), data.numbers.take(rows, axis=1), data.row_weights[rows]
    value_rows, unimputed = {name: index for index, name in enumerate(data.continuous)}, set(latent)
    for name in (name for name in reversed(net.graph.order) if name in latent):
        children = [value_rows[child] for child in net.graph.children(name) if child in value_rows]
        if (points := _standardise_columns(values[children])).any():
            unimputed.remove(name)
            if name in value_rows:
                values[value_rows[name]] = _sample_factor_scores(points, rng)
            else:
                codes[data.get_column_index(name)] = _run_kmeans(points, weights, len(net.states(name)), rng)
    names = [name for name in families if unimputed.isdisjoint([name, *net.parents(name)])]
    return compute_family_statistics(data.with_arrays(codes, values, weights), net, names)


def _standardise_columns(columns: FloatArray) -> FloatArray:
    """Return z-scores, with 0 for a missing value."""
    counts = np.maximum((~np.isnan(columns)).sum(axis=1, keepdims=True), 1)
    centred = np.nan_to_num(columns - np.nansum(columns, axis=1, keepdims=True) / counts)
    sds = np.sqrt(np.square(centred).sum(axis=1, keepdims=True) / counts)
    return np.asarray(centred / np.where(sds > 0, sds, 1))


def _sample_factor_scores(points: FloatArray, rng: Generator) -> FloatArray:
    """Return a noisy random projection, turned towards the first principal component by one power iteration."""
    scores = points @ (rng.normal(size=len(points)) @ points) @ points
    return np.asarray(scores / scores.std() + _FACTOR_NOISE * rng.normal(size=len(scores)))


def _run_kmeans(points: FloatArray, weights: FloatArray, cluster_count: int, rng: Generator) -> IntArray:
    """Return clusters by k-means++ with a random iteration count, so that runs differ where k-means is misleading."""
    centres, min_distances = np.empty((cluster_count, len(points))), np.ones(len(weights))
    for cluster in range(cluster_count):
        odds = weights * min_distances if min_distances.any() else weights
        centres[cluster] = points[:, rng.choice(len(odds), p=odds / odds.sum())]
        distances = np.square(points - centres[cluster, :, None]).sum(axis=0)
        min_distances = np.minimum(min_distances, distances) if cluster else distances
    for _ in range(1 + rng.integers(_MAX_KMEANS_ITERATIONS)):
        clusters: IntArray = (np.square(centres).sum(axis=1)[:, None] - 2 * centres @ points).argmin(axis=0)
        sizes = np.bincount(clusters, weights, cluster_count)[:, None]
        sums = np.transpose([np.bincount(clusters, weights * coordinates, cluster_count) for coordinates in points])
        np.divide(sums, sizes, out=centres, where=sizes > 0)
    return clusters
