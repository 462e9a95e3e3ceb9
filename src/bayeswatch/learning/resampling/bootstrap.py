"""The nonparametric bootstrap of a structure learner."""

from functools import partial
from typing import Any

import numpy as np

from bayeswatch.array_types import IntArray
from bayeswatch.data.parallel.executor import OptionalExecutor
from bayeswatch.errors import InvalidEvidence
from bayeswatch.inference.argument_checks import create_rng, validate_integer
from bayeswatch.learning.datasets.dataset import Dataset
from bayeswatch.learning.datasets.loading import open_source
from bayeswatch.learning.resampling.arc_strengths import ArcStrengths, arc_strengths
from bayeswatch.learning.resampling.learner import LearnerFunction, ResamplingLearner, count_units, take_units
from bayeswatch.model.graph import Graph


def bootstrap(
    data: object,
    learner: str | LearnerFunction | None = None,
    *,
    replicates: int = 200,
    seed: int | np.random.Generator | None = None,
    executor: OptionalExecutor = None,
    **options: Any,
) -> ArcStrengths:
    """Estimate the confidence in each arc, by learning a graph from each of many samples drawn with replacement.

    Args:
        data: A frame, the path of a file or directory, or a `Dataset`.
        learner: The name of a structure learning algorithm, or a function from a pandas frame to a `Graph`. By default
            "auto".
        replicates: The number of bootstrap samples.
        seed: The seed or generator for the samples. By default 0.
        executor: A `concurrent.futures` executor or a Dask client. It does not affect the result.
        **options: The options of `learn_structure`, such as `score`, `max_parents`, `require`, `forbid`, `bins` and
            `weights`. With a function as `learner`, only `bins` and the options of `Dataset.read`.

    Returns:
        The frequency and direction of each arc among the graphs.

    Raises:
        InvalidEvidence: `learner`, `replicates` or an option is invalid.
        InvalidData: The data cannot be read, or `learner` is a function and a weight is not an integer.
    """
    if isinstance(learner, Graph):
        raise InvalidEvidence("a fixed graph is the same in every sample; give an algorithm or a function")
    seeds = create_rng(0 if seed is None else seed).integers(2**63, size=validate_integer(replicates, "replicates"))
    resampler = ResamplingLearner.from_arguments(open_source(data, executor), learner, options)
    task = partial(_learn_replicate, resampler, resampler.count_partition_units())
    return arc_strengths(resampler.run_tasks(task, seeds.tolist(), executor, "Bootstrapping"))


def _learn_replicate(learner: ResamplingLearner, totals: IntArray, seed: int) -> Graph:
    rng = create_rng(seed)
    sizes, seeds = rng.multinomial(totals.sum(), totals / totals.sum()), rng.integers(2**63, size=len(totals))
    sample = learner.data.transform_rows(partial(_resample_partition, learner.by_case), sizes.tolist(), seeds.tolist())
    return learner.learn_graph(sample)


def _resample_partition(by_case: bool, partition: Dataset, size: int, seed: int) -> Dataset | None:
    rng, units = create_rng(seed), count_units(partition, by_case)
    if partition.weights is None:
        return take_units(partition, by_case, np.bincount(rng.integers(len(units), size=size), minlength=len(units)))
    return take_units(partition, by_case, rng.multinomial(size, units / units.sum()))
