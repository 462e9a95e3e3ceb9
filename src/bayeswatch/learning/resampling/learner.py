"""The learner that is applied to each resample, and the sampling units that resamples are made of.

If all weights are integers (`by_case`), a unit is a case, and a row has as many units as its weight. Otherwise a unit
is a row of positive weight, which keeps that weight when it is sampled.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from bayeswatch.array_types import IntArray
from bayeswatch.data.parallel.executor import OptionalExecutor, map_tasks
from bayeswatch.errors import InvalidData, InvalidEvidence, format_names
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset
from bayeswatch.learning.datasets.discretisation import load_binned_dataset
from bayeswatch.learning.search.runner import StructureSearch
from bayeswatch.learning.structural_em import search_graph
from bayeswatch.learning.structure import READ_OPTION_NAMES, split_search_options
from bayeswatch.model.graph import Graph
from bayeswatch.model.network import Network
from bayeswatch.progress import report_progress

type LearnerFunction = Callable[[Any], Graph | Network]


@dataclass(frozen=True)
class ResamplingLearner:
    """A structure search, a user's function or a fixed graph, with the data that is resampled for it."""

    method: StructureSearch | LearnerFunction | Graph
    data: BaseDataset

    @classmethod
    def from_arguments(
        cls, data: object, method: str | LearnerFunction | Graph | None, options: dict[str, Any]
    ) -> ResamplingLearner:
        """Validate `method` and read `data`. `options` are those of `learn_structure`."""
        if isinstance(method, str) and options.setdefault("algorithm", method) != method:
            raise InvalidEvidence(f"the algorithm is given twice, as {method!r} and {options['algorithm']!r}")
        if method is None or isinstance(method, str):
            search, read_options = split_search_options(options)
            return cls(search, load_binned_dataset(data, **read_options))
        if not isinstance(method, Graph) and not callable(method):
            raise InvalidEvidence(f"the learner must be an algorithm or a function, got {type(method).__name__}")
        if unused := format_names(sorted(options.keys() - READ_OPTION_NAMES)):
            raise InvalidEvidence(f"{unused} are not options for reading, and your learner would not get them")
        return cls(method, load_binned_dataset(data, method.nodes if isinstance(method, Graph) else None, **options))

    @property
    def by_case(self) -> bool:
        """Whether the sampling units are cases and not rows."""
        return self.data.column_statistics.has_integer_weights

    def count_partition_units(self) -> IntArray:
        totals = self.data.partitions.map_partitions(partial(_sum_units, self.by_case))
        return np.array([total or 0 for total in totals], np.int64)

    def run_tasks[Task, Result](
        self, function: Callable[[Task], Result], tasks: Sequence[Task], executor: OptionalExecutor, description: str
    ) -> list[Result]:
        """Return each task's result. Tasks run on `executor` unless the partitions are already processed there."""
        results = []
        with report_progress(description, len(tasks)) as advance:
            for result in map_tasks(function, tasks, executor if isinstance(self.data, Dataset) else None):
                results.append(result)
                advance(1)
        return results

    def learn_graph(self, sample: BaseDataset) -> Graph:
        if isinstance(self.method, Graph):
            return self.method
        if isinstance(self.method, StructureSearch):
            return search_graph(self.method, sample)
        if not self.by_case:
            raise InvalidData("your learner gets a row for each case, so the weights must be integers")
        dataset = sample.collect_rows()
        result = self.method(dataset.take(np.arange(len(dataset)).repeat(count_units(dataset, True))).to_frame())
        if not isinstance(result, Graph | Network):
            raise InvalidEvidence(f"the learner must return a Graph, got {type(result).__name__}")
        return result.graph if isinstance(result, Network) else result


def count_units(partition: Dataset, by_case: bool) -> IntArray:
    """Return the number of sampling units in each row."""
    if partition.weights is None:
        return np.ones(len(partition), np.int64)
    return (partition.weights if by_case else partition.weights > 0).astype(np.int64)


def take_units(partition: Dataset, by_case: bool, counts: IntArray) -> Dataset | None:
    """Return `counts` units of each row as weighted rows, or None if all counts are 0."""
    rows = np.flatnonzero(counts)
    unit_weights = 1 if partition.weights is None or by_case else partition.weights[rows]
    return partition.take(rows, counts[rows] * unit_weights) if len(rows) else None


def _sum_units(by_case: bool, partition: Dataset) -> int:
    return int(count_units(partition, by_case).sum())
