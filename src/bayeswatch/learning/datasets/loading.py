"""Loading any `data` argument as a dataset. The partitions of a directory are read by the workers that store them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple, cast

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.data.case_reader import read_cases
from bayeswatch.data.columns.schema_inference import infer_variables
from bayeswatch.data.dataset_reader import ReadOptions, open_dataset_table, read_with_variables
from bayeswatch.data.parallel.executor import OptionalExecutor, validate_executor
from bayeswatch.data.parallel.partitions import Partitions
from bayeswatch.data.tables.directory import DirectorySource
from bayeswatch.data.tables.factory import is_directory
from bayeswatch.errors import InvalidData
from bayeswatch.learning.datasets import dataset
from bayeswatch.learning.datasets.column_statistics import ColumnStatistics
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset, DatasetOptions
from bayeswatch.learning.datasets.partitioned import PartitionedDataset, merge_summaries
from bayeswatch.model.variable import Variable


@dataclass(frozen=True)
class PartitionedSource:
    """A directory that `executor` is to read in partitions."""

    path: object
    executor: OptionalExecutor


class _LoadedPartition(NamedTuple):
    row_count: int
    data: Dataset | None
    """None if no row has a positive weight."""


def open_source(data: object, executor: OptionalExecutor) -> object:
    """Return `data`, wrapped in a `PartitionedSource` if it is a directory."""
    validate_executor(executor)
    return PartitionedSource(data, executor) if is_directory(data) else data


def load_dataset(
    data: object, columns: Collection[str] | None = None, variables: Sequence[Variable] | None = None, **reading: Any
) -> BaseDataset:
    """Read `data` as `Dataset.read` does, but keep a `PartitionedSource` or `PartitionedDataset` in partitions."""
    if isinstance(data, PartitionedDataset):
        return data.transform_columns(partial(Dataset.read, columns=columns, variables=variables, **reading))
    if not isinstance(data, PartitionedSource):
        return Dataset.read(data, columns, variables=variables, **reading)
    weights, options = dataset.parse_dataset_options(cast(DatasetOptions, reading))
    table = open_dataset_table(data.path, columns, variables, options)
    assert isinstance(table, DirectorySource)
    sources = Partitions.from_sequence(table.split_partitions(), data.executor)
    if variables is None:
        ignore = [*options.ignore, *options.extra_columns]
        infer = partial(infer_variables, table, columns=columns, ignore=ignore, partitions=sources)
        schema = infer(discrete=options.discrete, continuous=options.continuous, missing=options.missing)
        variables = [*schema.discrete_variables, *(Variable(name, ()) for name in schema.continuous_names)]
    if not variables:
        raise InvalidData("the data has no columns to learn from")
    # Match the column names here, so that an error is raised once and not on every worker.
    reader = read_cases(table, variables, ignore=options.ignore, numeric_names=options.extra_columns)
    used = set(reader.column_by_variable.values())
    options = options._replace(ignore=[name for column, name in enumerate(table.column_names) if column not in used])
    loaded = sources.with_transform(partial(_load_partition, variables, options)).persist_transforms()
    lengths, statistics = merge_summaries(loaded.map_partitions(_summarise_partition))
    partitions = loaded.with_transform(attrgetter("data"))
    if weights is not None and not options.extra_columns:
        partition_weights = np.split(dataset.validate_weights(weights, sum(lengths)), np.cumsum(lengths)[:-1])
        partitions = partitions.with_transform(_apply_weights, partition_weights).persist_transforms()
        statistics = partitions.map_reduce(attrgetter("column_statistics"))
    return PartitionedDataset(*dataset.split_variables(variables), partitions, (lengths, statistics))


def _load_partition(variables: Sequence[Variable], options: ReadOptions, table: DirectorySource) -> _LoadedPartition:
    arrays, extra = read_with_variables(table, variables, options)
    weights, row_count = extra[0] if options.extra_columns else None, arrays.codes.shape[1]
    for row in () if weights is None else np.flatnonzero(~(np.isfinite(weights) & (weights >= 0))):
        location = table.describe_row_location(int(row))
        raise InvalidData(f"{location} has the weight {extra[0, row]}; weights must be 0 or more")
    has_cases = row_count and (weights is None or weights.any())
    return _LoadedPartition(row_count, dataset.build_dataset(arrays, weights) if has_cases else None)


def _summarise_partition(loaded: _LoadedPartition) -> tuple[int, ColumnStatistics | None]:
    return loaded.row_count, None if loaded.data is None else loaded.data.column_statistics


def _apply_weights(partition: Dataset, weights: FloatArray) -> Dataset | None:
    return partition.weighted(weights) if weights.any() else None
