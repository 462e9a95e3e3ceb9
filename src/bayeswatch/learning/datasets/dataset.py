"""Encoded cases for learning: the interface that in-memory and partitioned data share, and the in-memory `Dataset`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import accumulate, compress
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import pandas as pd

from bayeswatch.array_types import BoolArray, FloatArray, IntArray
from bayeswatch.caching import cached_property
from bayeswatch.data import dataset_reader
from bayeswatch.data.case_reader import build_categorical_frame
from bayeswatch.data.columns.bulk_reader import EncodedColumns, extract_categoricals
from bayeswatch.data.columns.state_encoding import MISSING
from bayeswatch.data.parallel.partitions import Partitions
from bayeswatch.data.tables.text_format import TEXT_OPTIONS, TextFormat, TextOptions
from bayeswatch.errors import Argument, InvalidData, format_names, suggest_name
from bayeswatch.learning.datasets.column_statistics import MAX_MAGNITUDE, MIN_MAGNITUDE, ColumnStatistics
from bayeswatch.model.validation import find_duplicates
from bayeswatch.model.variable import Variable, to_state_name, to_variable_name

SAMPLE_ROWS = 50_000
_LARGE_DATASET_RATIO = 4
"""A dataset is large if it has more than this multiple of `SAMPLE_ROWS`."""

type RowTransform = Callable[..., Dataset | None]


class DatasetOptions(TextOptions, total=False):
    """The keyword arguments that control how a frame or file is read, as documented in `Dataset.read`."""

    weights: str | ArrayLike | None
    ignore: Collection[str]
    discrete: Collection[str]
    continuous: Collection[str]
    missing: Iterable[object] | None
    unknown: str


class BaseDataset(ABC):
    """Encoded cases in one or more partitions. Columns are indexed as in `names`, with the discrete ones first."""

    def __init__(self, variables: Sequence[Variable], continuous: Sequence[str]) -> None:
        self.variables, self.continuous = tuple(variables), tuple(continuous)
        self.names = (*(variable.name for variable in self.variables), *self.continuous)
        self.cardinalities = np.array([len(variable.states) for variable in self.variables], np.int64)
        self._column_indices = dict(zip(self.names, range(len(self.names)), strict=True))
        if len(self._column_indices) < len(self.names):
            raise InvalidData(f"more than one column is named {format_names(find_duplicates(self.names))}")

    @property
    @abstractmethod
    def partitions(self) -> Partitions:
        """The partitions. Each is a `Dataset`, or None if it has no cases."""

    @property
    @abstractmethod
    def partition_lengths(self) -> Sequence[int]:
        """The number of rows in each partition."""

    @property
    @abstractmethod
    def column_statistics(self) -> ColumnStatistics:
        """The range, moments and missing-value flag of each column."""

    @abstractmethod
    def transform_columns(self, transform: Callable[[Dataset], Dataset]) -> Self:
        """Apply a `transform` that selects, bins or adds columns to every partition."""

    @abstractmethod
    def transform_rows(self, transform: RowTransform, *argument_lists: Sequence[Any]) -> Self:
        """Apply a `transform` of the rows to every partition, with that partition's item of each argument list."""

    @abstractmethod
    def select(self, names: Iterable[str]) -> Self:
        """Return the columns `names`: first the discrete and then the continuous ones, each in the order given."""

    @abstractmethod
    def collect_rows(self, row_indices: IntArray | None = None) -> Dataset:
        """Return all rows, or those at the increasing `row_indices`, in memory. Rows of weight 0 may be omitted."""

    def __len__(self) -> int:
        return sum(self.partition_lengths)

    @property
    def partition_offsets(self) -> list[int]:
        """The index of each partition's first row."""
        return [*accumulate(self.partition_lengths, initial=0)][:-1]

    @cached_property
    def total_weight(self) -> float:
        """The sample size, which is the sum of the weights."""
        return self.column_statistics.total_weight

    @cached_property
    def incomplete_names(self) -> tuple[str, ...]:
        """The columns that have a missing value."""
        return self.column_statistics.get_names(self.column_statistics.has_missing)

    @property
    def is_large(self) -> bool:
        """Whether an algorithm that needs many passes should start on a sample."""
        return len(self) > _LARGE_DATASET_RATIO * SAMPLE_ROWS

    @property
    def all_variables(self) -> tuple[Variable, ...]:
        """A variable for each column. A continuous one has no states."""
        return (*self.variables, *(Variable(name, ()) for name in self.continuous))

    def get_column_index(self, name: str) -> int:
        """Return the index of a column in `names`.

        Args:
            name: The column's name.

        Returns:
            The index. Subtract `len(variables)` to index `numbers`.

        Raises:
            InvalidData: There is no such column.
        """
        if not isinstance(name := to_variable_name(name), str) or name not in self._column_indices:
            raise InvalidData(f"the data has no column {name!r}; {suggest_name(name, self.names)}")
        return self._column_indices[name]

    def with_arrays(self, codes: ArrayLike, numbers: ArrayLike, weights: ArrayLike | None) -> Dataset:
        """Build a dataset with the same columns and other rows.

        Args:
            codes: The state codes, shaped (discrete columns, rows).
            numbers: The continuous values, shaped (continuous columns, rows).
            weights: The weight of each row, or None.

        Returns:
            An in-memory dataset that shares the arrays where their types allow.

        Raises:
            InvalidData: An array has the wrong shape or an invalid value.
        """
        return Dataset(self.variables, codes, weights, continuous=self.continuous, numbers=numbers)

    def sample_rows(self) -> Dataset:
        """Sample up to 50,000 rows of positive weight, with a fixed seed.

        Returns:
            The sample, which does not depend on how the rows are partitioned.
        """
        counts = [count or 0 for count in self.partitions.map_partitions(_count_weighted_rows)]
        if sum(counts) <= SAMPLE_ROWS:
            return self.collect_rows()
        row_indices = np.sort(np.random.default_rng(0).choice(sum(counts), SAMPLE_ROWS, replace=False))
        return self.transform_rows(_take_weighted_rows, split_row_indices(row_indices, counts)).collect_rows()

    def validate_magnitudes(self) -> None:
        """Check that the variance of every continuous column fits in a float.

        Raises:
            InvalidData: A column is infinite, exceeds 1e140 in magnitude, or varies only within 1e-140 of 0.
        """
        names, minima, maxima = self._get_suspect_ranges()
        magnitudes = np.maximum(-minima, maxima)
        is_invalid = (magnitudes > MAX_MAGNITUDE) | ((magnitudes < MIN_MAGNITUDE) & (minima < maxima))
        if invalid := format_names(compress(names, is_invalid)):
            problem = f"the numbers in {invalid} are infinite, or too large or too small to square"
            raise InvalidData(f"{problem}; empty those cells, rescale the column, or bin it")

    def require_discrete(self, operation: str = "this", hint: object = "") -> Self:
        """Check that every column is discrete.

        Args:
            operation: What needs discrete columns, for the error message.
            hint: Advice that precedes the usual advice in the error message.

        Returns:
            The dataset itself.

        Raises:
            InvalidData: A column is continuous.
        """
        if self.continuous:
            raise InvalidData(
                t"{operation} needs discrete columns, but the numbers in {format_names(self.continuous)} are "
                t"continuous; {hint}bin them with {Argument('bins', 5)} or discretise(), name them in "
                t"{Argument('discrete')}, or leave them out with {Argument('ignore')}"
            )
        return self

    def _get_suspect_ranges(self) -> tuple[Sequence[str], FloatArray, FloatArray]:
        """Return the continuous columns whose magnitude may be out of range, with their minima and maxima."""
        statistics, start = self.column_statistics, len(self.variables)
        return self.continuous, statistics.minima[start:], statistics.maxima[start:]


class Dataset(BaseDataset):
    """Cases encoded as arrays, so that a frame or file is read once for all the learning that is done on it.

    Create one with `read`, and derive others with `select`, `take` and `weighted`. `to_frame` decodes the rows. Arrays
    are shared, not copied, so do not modify them. The members that concern partitions, such as `partitions`,
    `column_statistics` and `collect_rows`, are for the library's own use and may change.

    Args:
        variables: The variables of the discrete columns.
        codes: Their state codes, shaped (variables, rows), with -1 for a missing value.
        weights: The number of cases that each row represents. By default 1.
        continuous: The names of the continuous columns.
        numbers: Their values, shaped (continuous, rows), with NaN for a missing value.

    Attributes:
        names: All column names, with the discrete ones first. Column indices refer to this order.
        variables: The variables of the discrete columns.
        cardinalities: The number of states of each of `variables`.
        codes: The state codes, shaped (variables, rows), with -1 for a missing value.
        continuous: The names of the continuous columns.
        numbers: The continuous values, shaped (continuous, rows), with NaN for a missing value.
        weights: The weight of each row, or None if all are 1.

    Raises:
        InvalidData: There are no rows, a name is repeated, or an array has the wrong shape or an invalid value.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        codes: ArrayLike,
        weights: ArrayLike | None = None,
        *,
        continuous: Sequence[str] = (),
        numbers: ArrayLike | None = None,
    ) -> None:
        super().__init__(variables, continuous)
        self.codes = self._validate_codes(np.asarray(codes))
        self.numbers = np.empty((0, len(self))) if numbers is None else np.ascontiguousarray(numbers, np.float64)
        if self.numbers.shape != (shape := (len(self.continuous), len(self))):
            raise InvalidData(f"numbers must have the shape {shape}, got {self.numbers.shape}")
        self.weights = None if weights is None else validate_weights(weights, len(self))

    @classmethod
    def read(
        cls,
        data: object,
        columns: Collection[str] | None = None,
        *,
        variables: Sequence[Variable] | None = None,
        **reading: Unpack[DatasetOptions],
    ) -> Dataset:
        """Read and encode a table, inferring which columns are discrete and what their states are.

        Args:
            data: A frame, or the path of a file or directory. A `Dataset` is not read again, only subset and weighted.
            columns: The columns to read. By default all.
            variables: Variables to read in place of inferred ones, such as a network's. One without a column has only
                missing values.
            **reading: `weights` (a column's name, or a number per row), `ignore` (columns to omit), `discrete` and
                `continuous` (columns of that kind, whatever their values), `missing` (more spellings of a missing
                value), `unknown` ("raise" or "missing", for a value that is no state of its variable), and for text
                files `decimal`, `separator`, `header` and `encoding`.

        Returns:
            The encoded rows.

        Raises:
            InvalidData: The table cannot be read, has no rows, or does not match the arguments.
        """
        weights, options = parse_dataset_options(reading)
        columns = None if columns is None else _to_column_names(columns)
        explicit = [name for name in ("discrete", "continuous", "missing") if getattr(options, name)]
        explicit += [name for name in TEXT_OPTIONS if reading.get(name) is not None]
        if isinstance(data, Dataset):
            if explicit:
                raise InvalidData(f"a Dataset has been read already; give {format_names(explicit)} to Dataset.read")
            subset = data._select_requested(columns, options.ignore, variables)
            return subset if weights is None else subset.weighted(weights)
        has_default_options = variables is None and weights is None and not options.ignore and not explicit
        if has_default_options and (encoded := extract_categoricals(data, columns)):
            return cls(*encoded)
        table = dataset_reader.open_dataset_table(data, columns, variables, options)
        if variables is None:
            arrays, extra = dataset_reader.read_with_inferred_variables(table, columns, options)
        else:
            arrays, extra = dataset_reader.read_with_variables(table, variables, options)
        return build_dataset(arrays, extra[0] if options.extra_columns else _align_weights(weights, data))

    def __len__(self) -> int:
        return int(self.codes.shape[1])

    def __repr__(self) -> str:
        return f"Dataset({len(self):,} rows of {format_names(self.names)})"

    def __sizeof__(self) -> int:
        """Dask uses this size to decide what to spill to disk."""
        return self.codes.nbytes + self.numbers.nbytes + (0 if self.weights is None else self.weights.nbytes)

    @cached_property
    def total_weight(self) -> float:
        """The sample size, which is the sum of the weights."""
        return float(len(self) if self.weights is None else self.weights.sum())

    @cached_property
    def incomplete_names(self) -> tuple[str, ...]:
        """The columns that have a missing value."""
        discrete = (self.names[column] for column in np.flatnonzero(self.codes.min(axis=1) == MISSING))
        continuous = (self.continuous[index] for index in self._suspect_indices if np.isnan(self.numbers[index]).any())
        return *discrete, *continuous

    @property
    def row_weights(self) -> FloatArray:
        """The weight of each row, as an array even if all are 1."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def partitions(self) -> Partitions:
        """The dataset itself, as the only partition."""
        return Partitions.from_sequence([self])

    @property
    def partition_lengths(self) -> list[int]:
        """The number of rows in the only partition."""
        return [len(self)]

    @cached_property
    def column_statistics(self) -> ColumnStatistics:
        """The range, moments and missing-value flag of each column."""
        return ColumnStatistics.from_arrays(self.names, self.codes, self.numbers, self.weights)

    def transform_columns(self, transform: Callable[[Dataset], Dataset]) -> Dataset:
        """Apply a function to the only partition.

        Args:
            transform: A function that selects, bins or adds columns.

        Returns:
            Its result.
        """
        return transform(self)

    def transform_rows(self, transform: RowTransform, *argument_lists: Sequence[Any]) -> Dataset:
        """Apply a function to the only partition.

        Args:
            transform: A function that selects or reweights rows.
            *argument_lists: Its further arguments, each as a list with one item per partition.

        Returns:
            Its result.
        """
        transformed = transform(self, *(item for (item,) in argument_lists))
        assert transformed is not None
        return transformed

    def collect_rows(self, row_indices: IntArray | None = None) -> Dataset:
        """Select rows, keeping their weights.

        Args:
            row_indices: The indices of the rows. By default all.

        Returns:
            A copy of those rows, or the dataset itself.
        """
        if row_indices is None:
            return self
        return self.take(row_indices, None if self.weights is None else self.weights[row_indices])

    def get_observed_mask(self, columns: Iterable[int]) -> BoolArray:
        """Find the rows that are complete in some columns.

        Args:
            columns: Indices into `names`.

        Returns:
            For each row, whether none of these columns is missing.
        """
        mask, start = np.ones(len(self), bool), len(self.variables)
        for column in columns:
            mask &= self.codes[column] != MISSING if column < start else ~np.isnan(self.numbers[column - start])
        return mask

    def select(self, names: Iterable[str]) -> Dataset:
        """Select columns.

        Args:
            names: The names of the columns.

        Returns:
            A dataset with first the discrete and then the continuous columns, each in the order given.

        Raises:
            InvalidData: A name is unknown or repeated.
        """
        columns, discrete_count = [self.get_column_index(name) for name in names], len(self.variables)
        discrete = [column for column in columns if column < discrete_count]
        continuous = [column - discrete_count for column in columns if column >= discrete_count]
        if (discrete, continuous) == (list(range(discrete_count)), list(range(len(self.continuous)))):
            return self
        variables, names = [self.variables[i] for i in discrete], [self.continuous[i] for i in continuous]
        codes, values = self.codes[discrete], self.numbers[continuous]
        return Dataset(variables, codes, self.weights, continuous=names, numbers=values)

    def weighted(self, weights: ArrayLike) -> Dataset:
        """Reweight the rows without copying them.

        Args:
            weights: A factor for each row's weight, such as bootstrap counts or the mask of a fold.

        Returns:
            A dataset that shares this one's arrays.

        Raises:
            InvalidData: `weights` is not one finite number >= 0 per row, or all weights become 0.
        """
        return self.with_arrays(self.codes, self.numbers, validate_weights(weights, len(self)) * self.row_weights)

    def take(self, rows: IntArray, weights: ArrayLike | None = None) -> Dataset:
        """Copy some rows.

        Args:
            rows: The indices of the rows, which may repeat.
            weights: The weights of the copies, which replace those of the originals. By default 1.

        Returns:
            A dataset of the copies.

        Raises:
            InvalidData: `rows` is empty, or `weights` is invalid.
        """
        return self.with_arrays(self.codes.take(rows, axis=1), self.numbers.take(rows, axis=1), weights)

    def to_frame(self) -> pd.DataFrame:
        """Decode the rows.

        Returns:
            A pandas frame of categoricals and floats, without the weights.
        """
        values = pd.DataFrame(self.numbers.T, columns=list(self.continuous), copy=True)
        states = build_categorical_frame(self.variables, self.codes.copy())
        return pd.concat([states, values], axis=1) if self.variables else values

    def _select_requested(
        self, columns: Collection[str] | None, ignore: list[str], variables: Sequence[Variable] | None
    ) -> Dataset:
        if variables is None and not columns and not ignore:
            return self
        if variables is None:
            ignored = set(map(self.get_column_index, ignore))
            return self.select(name for name in columns or self.names if self.get_column_index(name) not in ignored)
        subset = self.select(variable.name for variable in variables)
        states = {variable.name: variable.states for variable in subset.all_variables}
        if names := [variable.name for variable in variables if states.get(variable.name) != variable.states]:
            raise InvalidData(f"the Dataset has other states of {format_names(names)}; give the frame or file instead")
        return subset

    def _get_suspect_ranges(self) -> tuple[Sequence[str], FloatArray, FloatArray]:
        names, values = [self.continuous[i] for i in self._suspect_indices], self.numbers[self._suspect_indices]
        return names, np.fmin.reduce(values, 1), np.fmax.reduce(values, 1)

    @cached_property
    def _suspect_indices(self) -> list[int]:
        """The indices in `numbers` that may have a NaN or an extreme magnitude. Far faster than `column_statistics`."""
        with np.errstate(all="ignore"):
            squares = (self.numbers[:, None, :] @ self.numbers[:, :, None]).ravel()
        return np.flatnonzero(~((squares < MAX_MAGNITUDE**2) & (squares > len(self) * MIN_MAGNITUDE**2))).tolist()

    def _validate_codes(self, codes: NDArray[Any]) -> NDArray[np.signedinteger[Any]]:
        count, cardinalities = len(self.variables), self.cardinalities
        if codes.ndim != 2 or len(codes) != count or codes.dtype.kind not in "iub":
            raise InvalidData(f"codes must be integers shaped ({count}, rows), got {codes.dtype} {codes.shape}")
        if not codes.shape[1]:
            raise InvalidData("the data has no rows")
        for column in np.flatnonzero((codes.min(axis=1) < MISSING) | (codes.max(axis=1) >= cardinalities)):
            raise InvalidData(f"the codes of {self.names[column]!r} must be from -1 to {cardinalities[column] - 1}")
        return np.ascontiguousarray(codes, dataset_reader.select_code_dtype(self.variables))


def build_dataset(arrays: EncodedColumns, weights: ArrayLike | None) -> Dataset:
    names, values = arrays.continuous_names, arrays.continuous_values
    return Dataset(arrays.discrete_variables, arrays.codes, weights, continuous=names, numbers=values)


def get_observed_cells(data: Dataset) -> BoolArray:
    """Return whether each cell has a value, shaped (columns, rows)."""
    return np.vstack([data.codes != MISSING, ~np.isnan(data.numbers)])


def split_variables(variables: Collection[Variable]) -> tuple[tuple[Variable, ...], tuple[str, ...]]:
    """Return the discrete variables and the names of the continuous ones."""
    discrete = tuple(variable for variable in variables if variable.states)
    return discrete, tuple(variable.name for variable in variables if not variable.states)


def split_row_indices(row_indices: IntArray, lengths: Sequence[int]) -> list[IntArray]:
    """Split increasing `row_indices` among partitions of these `lengths`, as indices within each partition."""
    offsets = [*accumulate(lengths, initial=0)][:-1]
    return list(map(np.subtract, np.split(row_indices, row_indices.searchsorted(offsets[1:])), offsets, strict=True))


def parse_dataset_options(options: DatasetOptions) -> tuple[Any, dataset_reader.ReadOptions]:
    """Return the `weights` argument and the reader's options, in which a column of weights is the only extra one."""
    for option in sorted(options.keys() - DatasetOptions.__annotations__.keys()):
        raise InvalidData(f"there is no option {option!r}; {suggest_name(option, DatasetOptions.__annotations__)}")
    weights, missing = options.get("weights"), options.get("missing")
    weights = str(weights) if isinstance(weights, int | np.integer) and not isinstance(weights, bool) else weights
    return weights, dataset_reader.ReadOptions(
        ignore=_to_column_names(options.get("ignore")),
        discrete=_to_column_names(options.get("discrete")),
        continuous=_to_column_names(options.get("continuous")),
        extra_columns=[weights] if isinstance(weights, str) else [],
        missing=None if missing is None else to_name_list(missing),
        text_format=TextFormat.from_options(options),
        unknown=options.get("unknown", "raise"),
    )


def to_name_list(names: Any) -> list[Any]:
    """Return None, one name or several names as a list."""
    if not isinstance(names, Iterable) or isinstance(names, str):
        return [] if names is None else [names]
    # For a pandas Index or an array, `tolist` is far faster than iteration.
    return list(names.tolist() if hasattr(names, "tolist") else names)


def validate_weights(raw_weights: ArrayLike, row_count: int) -> FloatArray:
    try:
        weights = np.ascontiguousarray(raw_weights, np.float64)
    except (TypeError, ValueError) as error:
        raise InvalidData(f"weights must be numbers: {error}") from None
    if weights.shape != (row_count,):
        raise InvalidData(f"weights must be one number for each of the {row_count:,} rows, got shape {weights.shape}")
    for row in np.flatnonzero(~(np.isfinite(weights) & (weights >= 0))):
        raise InvalidData(f"row {row}, counted from 0, has the weight {weights[row]}; weights must be 0 or more")
    if not weights.any():
        raise InvalidData("every row has the weight 0")
    return weights


def _to_column_names(labels: Any) -> list[str]:
    """Return `to_name_list(labels)` with every label, such as an integer, converted to a string."""
    return [label if isinstance(label, str) else to_state_name(label) for label in to_name_list(labels)]


def _align_weights(weights: Any, data: Any) -> Any:
    """Align a pandas Series of weights with the rows of a pandas frame by index label, as pandas does."""
    if not (hasattr(weights, "reindex") and hasattr(data, "reindex")) or weights.index.equals(data.index):
        return weights
    if not (weights.index.is_unique and data.index.isin(weights.index).all()):
        raise InvalidData("the index of the weights does not match the frame's; to go by position, give .to_numpy()")
    return weights.reindex(data.index)


def _count_weighted_rows(partition: Dataset) -> int:
    return int(np.count_nonzero(partition.row_weights))


def _take_weighted_rows(partition: Dataset, indices: IntArray) -> Dataset | None:
    return partition.collect_rows(np.flatnonzero(partition.row_weights)[indices]) if len(indices) else None
