"""Discretisation of continuous columns into variables whose states are bins."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, partial
from itertools import compress, pairwise
from numbers import Real
from typing import Any, Unpack

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import FloatArray
from bayeswatch.data.columns.state_encoding import UNKNOWN
from bayeswatch.errors import Argument, InvalidData, InvalidEvidence, format_names, suggest_name
from bayeswatch.inference.argument_checks import validate_integer
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset, DatasetOptions, to_name_list
from bayeswatch.learning.datasets.loading import load_dataset
from bayeswatch.model.variable import Variable, fold_text, to_variable_name

type Binning = int | tuple[str, int] | Iterable[float]
"""A number of quantile bins, `("quantile", number)`, `("interval", number)`, or the edges."""
type Bins = Binning | Mapping[str, Binning]
type _WeightedValues = tuple[FloatArray, FloatArray]

_EDGE_HINT = "an outer edge may be -inf or inf"


def discretise(
    data: object, bins: Bins, columns: Collection[str] | None = None, **reading: Unpack[DatasetOptions]
) -> Dataset:
    """Read a table and replace continuous columns by bins. A network that is learnt from the result keeps the bins.

    Args:
        data: A frame, the path of a file or directory, or a `Dataset`.
        bins: One binning for every continuous column, or `{column: binning}`. A binning is a number of quantile bins,
            `("quantile", count)`, `("interval", count)` for equal widths, or a list of edges. A bin includes its lower
            edge. Quantile and interval bins are unbounded at both ends.
        columns: The columns to read. By default all.
        **reading: The options of `Dataset.read`: `weights`, `ignore`, `discrete`, `continuous`, `missing`, `unknown`,
            `decimal`, `separator`, `header` and `encoding`.

    Returns:
        A dataset in which the binned columns are discrete.

    Raises:
        InvalidEvidence: A binning is invalid.
        InvalidData: The data cannot be read, a column cannot be binned, or a value is outside the given edges.
    """
    return _load_and_bin(data, bins, columns, dict(reading)).collect_rows()


def read_binned_dataset(data: object, columns: Collection[str] | None = None, **options: Any) -> Dataset:
    """Return the result of `load_binned_dataset` in memory."""
    return load_binned_dataset(data, columns, **options).collect_rows()


def load_binned_dataset(
    data: object, columns: Collection[str] | None = None, *, bins: Bins | None = None, **options: Any
) -> BaseDataset:
    """Call `load_dataset` and apply `bins`, if there are any, keeping partitioned data in its partitions."""
    return load_dataset(data, columns, **options) if bins is None else _load_and_bin(data, bins, columns, options)


def _load_and_bin(data: object, bins: Bins, columns: Collection[str] | None, options: dict[str, Any]) -> BaseDataset:
    if isinstance(bins, Mapping):
        bins = {to_variable_name(name): binning for name, binning in bins.items()}
    if isinstance(bins, Mapping) and columns is not None:
        requested = {fold_text(str(to_variable_name(name))) for name in to_name_list(columns)}
        for name in (name for name in bins if fold_text(str(name)) not in requested):
            raise InvalidData(f"bins are given for {name!r}, which is not used here; {suggest_name(name, columns)}")
    if isinstance(bins, Mapping) and not isinstance(data, BaseDataset):
        options["continuous"] = [*to_name_list(options.get("continuous")), *bins]
    dataset = load_dataset(data, columns, **options)
    binnings = bins if isinstance(bins, Mapping) else dict.fromkeys(dataset.continuous, bins)
    variables, get_sample = [], cache(lambda: dataset if isinstance(dataset, Dataset) else dataset.sample_rows())
    for name, binning in binnings.items():
        if (column := dataset.get_column_index(name)) < len(dataset.variables):
            hint = t"to bin it, read it with {Argument('continuous', [name])}"
            raise InvalidData(t"{name!r} is discrete in this Dataset; {hint}")
        edges = _compute_edges(name, binning, partial(_get_column_sample, dataset, get_sample, column))
        variables.append(Variable(name, _format_bin_labels(edges), edges))
    if isinstance(dataset, Dataset):
        return apply_bins(dataset, variables)
    statistics = dataset.column_statistics.select_columns([variable.name for variable in variables])
    for variable, *extremes in zip(variables, statistics.minima, statistics.maxima, strict=True):
        is_outside = (variable.find_bin_codes(np.array(extremes)) == UNKNOWN) & (extremes[0] <= extremes[1])
        for value in compress(extremes, is_outside):
            raise InvalidData(f"{variable.describe_unknown_state(value)}; {_EDGE_HINT}")
    return dataset.transform_columns(partial(apply_bins, variables=variables))


def _get_column_sample(dataset: BaseDataset, get_sample: Callable[[], Dataset], column: int) -> _WeightedValues:
    """Return a column's values and weights. A sample also gets the full column's extremes, with negligible weight."""
    sample = get_sample()
    values, weights = sample.numbers[column - len(dataset.variables)], sample.row_weights
    if sample is dataset:
        return values, weights
    extremes = dataset.column_statistics.minima[column], dataset.column_statistics.maxima[column]
    return np.append(values, extremes), np.append(weights, [1e-300] * 2)


def apply_bins(data: Dataset, variables: Sequence[Variable]) -> Dataset:
    """Return `data` with continuous columns replaced by the binned `variables` of the same names."""
    if not variables:
        return data
    codes = [data.codes]
    for variable in variables:
        values = data.numbers[data.get_column_index(variable.name) - len(data.variables)]
        codes.append(variable.find_bin_codes(values))
        for row in np.flatnonzero(codes[-1] == UNKNOWN):
            problem = variable.describe_unknown_state(values[row])
            raise InvalidData(f"row {row}, counted from 0: {problem}; {_EDGE_HINT}")
    binned = {variable.name for variable in variables}
    remaining = [index for index, name in enumerate(data.continuous) if name not in binned]
    names, values = [data.continuous[index] for index in remaining], data.numbers[remaining]
    return Dataset([*data.variables, *variables], np.vstack(codes), data.weights, continuous=names, numbers=values)


def _compute_edges(name: str, binning: Any, get_column: Callable[[], _WeightedValues]) -> tuple[float, ...]:
    is_sequence = isinstance(binning, Iterable) and not isinstance(binning, str)
    items: list[Any] = list(binning) if is_sequence else ["quantile", binning]
    if len(items) != 2 or not isinstance(items[0], str):
        is_numeric = all(isinstance(edge, Real) for edge in items)
        if len(items) < 2 or not is_numeric or not all(low < high for low, high in pairwise(items)):
            requirement = "two or more increasing numbers"
            raise InvalidEvidence(f"the bin edges of {name!r} must be {requirement}, got {format_names(items)}")
        return tuple(map(float, items))
    method, count = items[0], validate_integer(items[1], f"the number of bins of {name!r}")
    if method not in _BINNING_METHODS:
        raise InvalidEvidence(f"there is no binning method {method!r}; {suggest_name(method, _BINNING_METHODS)}")
    if count > limits.MAX_STATES:
        raise InvalidEvidence(f"{name!r} cannot have {count:,} bins; the limit is {limits.MAX_STATES:,}")
    values, weights = get_column()
    is_usable = np.isfinite(values) & (weights > 0)
    if not is_usable.any():
        raise InvalidData(f"column {name!r} has no numbers to make bins from; give its edges or leave it out")
    return (-math.inf, *sorted(set(_BINNING_METHODS[method](values[is_usable], weights[is_usable], count))), math.inf)


def _compute_quantile_cuts(values: FloatArray, weights: FloatArray, count: int) -> list[float]:
    """Return cut points between distinct values, so that ties stay in one bin and no bin is empty."""
    if (weights == 1).all():  # Without the inverse, `unique` is several times as fast.
        distinct_values, counts = np.unique(values, return_counts=True)
        value_weights = counts.astype(np.float64)
    else:
        distinct_values, inverse = np.unique(values, return_inverse=True)
        value_weights = np.bincount(inverse, weights)
    cumulative = value_weights.cumsum()
    cuts, first = [], 0
    for remaining_bins in range(count, 1, -1):
        if first == len(distinct_values) - 1:
            break
        # Each bin takes an equal fraction of the remaining weight, so a frequent value does not use up several bins.
        consumed = cumulative[first - 1] if first else 0.0
        target_weight = consumed + (cumulative[-1] - consumed) / remaining_bins
        last = int(np.searchsorted(cumulative, target_weight))
        if last > first and target_weight - cumulative[last - 1] < cumulative[last] - target_weight:
            last -= 1
        last = max(first, min(last, len(distinct_values) - remaining_bins))
        cuts.append(_find_shortest_decimal(float(distinct_values[last]), float(distinct_values[last + 1])))
        first = last + 1
    return cuts


def _compute_interval_cuts(values: FloatArray, _: FloatArray, count: int) -> list[float]:
    low, high = values.min(), values.max()
    return [float(f"{cut:.15g}") for cut in np.linspace(low, high, count + 1)[1:-1] if low < high]


_BINNING_METHODS = {"quantile": _compute_quantile_cuts, "interval": _compute_interval_cuts}


def _find_shortest_decimal(low: float, high: float) -> float:
    """Return the midpoint, rounded to the fewest digits that keep it strictly between `low` and `high`."""
    rounded = (float(f"{low / 2 + high / 2:.{digits}g}") for digits in range(1, 18))
    return next((cut for cut in rounded if low < cut < high), high)


def _format_bin_labels(edges: Sequence[float]) -> tuple[str, ...]:
    texts = [repr(edge + 0.0).removesuffix(".0") for edge in edges]
    labels = [f"{'(' if low == '-inf' else '['}{low}, {high})" for low, high in pairwise(texts)]
    return (*labels[:-1], labels[-1] if texts[-1] == "inf" else f"{labels[-1][:-1]}]")
