"""Reading data into a dataset with one column per variable of the graph or network that is fitted."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayeswatch import limits
from bayeswatch.data.columns.matching import match_columns
from bayeswatch.data.columns.similar_names import SAMPLE_ROWS
from bayeswatch.data.columns.state_encoding import MISSING
from bayeswatch.data.missing_values import MissingMarkers, is_empty
from bayeswatch.data.tables.column_names import normalise_name
from bayeswatch.data.tables.factory import open_table
from bayeswatch.data.tables.text_format import TextFormat
from bayeswatch.errors import InvalidData, InvalidEvidence, format_names, suggest_name
from bayeswatch.inference.argument_checks import validate_integer
from bayeswatch.learning.datasets.dataset import BaseDataset, Dataset, DatasetOptions, split_variables
from bayeswatch.learning.datasets.discretisation import Bins, apply_bins, load_binned_dataset
from bayeswatch.learning.datasets.loading import load_dataset
from bayeswatch.model.distributions.base import NodeKind
from bayeswatch.model.graph import Graph
from bayeswatch.model.network import Network
from bayeswatch.model.variable import Variable, to_variable_name

type Latent = Mapping[str, int | str] | None
"""The number of states of each variable that is never observed, or "continuous"."""


def parse_latent_variables(latent: Latent, names: Collection[str]) -> dict[str, Variable]:
    """Return the variables that `latent` describes, which must be among `names`."""
    if not isinstance(latent, Mapping | None):
        raise InvalidEvidence(f"latent must map each variable to its number of states or 'continuous', got {latent!r}")
    variables = {}
    for key, value in (latent or {}).items():
        name = to_variable_name(key)
        if name not in names:
            raise InvalidEvidence(f"the latent variable {name!r} is not in the graph; {suggest_name(name, names)}")
        if isinstance(value, str) and value != "continuous":
            requirement = "a number of states or 'continuous'"
            raise InvalidEvidence(f"the latent variable {name!r} takes {requirement}, got {value!r}")
        state_count = 0 if isinstance(value, str) else validate_integer(value, f"the number of states of {name!r}", 0)
        if state_count > limits.MAX_STATES:
            raise InvalidEvidence(f"{name!r} cannot have {state_count:,} states; the limit is {limits.MAX_STATES:,}")
        variables[name] = Variable(name, tuple(map(str, range(state_count))))
    return variables


def read_for_graph(
    graph: Graph, data: object, latent: Mapping[str, Variable], bins: Bins | None, **options: Any
) -> BaseDataset:
    """Read the nodes of `graph`, with states that are inferred from `data`. `options` are those of `Dataset.read`."""
    columns = [name for name in graph.nodes if name not in latent]
    if not columns:
        raise InvalidData("the graph has no variable that is read from the data")
    dataset = load_binned_dataset(data, columns, bins=bins, **options)
    by_name = {variable.name: variable for variable in (*dataset.variables, *latent.values())}
    variables = [by_name.get(name) or Variable(name, ()) for name in graph.nodes]
    return dataset.transform_columns(partial(_align_columns, variables))


def read_for_network(net: Network, data: object, latent: Collection[str] = (), **options: Any) -> BaseDataset:
    """Read the variables of `net`, with its states. One that is `latent` or has no column is unobserved."""
    variables = [node.variable for node in net.nodes.values() if node.kind != NodeKind.UTILITY]
    observed = [variable for variable in variables if variable.name not in latent]
    if isinstance(data, Mapping):
        markers = MissingMarkers(options.pop("missing", None))
        data = _encode_single_case(net, data, markers, options.pop("unknown", "raise"))
    if isinstance(data, Dataset):
        return _align_columns(variables, _match_dataset(net, Dataset.read(data, **options), observed))
    return load_dataset(data, variables=observed, **options).transform_columns(partial(_align_columns, variables))


def _match_dataset(net: Network, dataset: Dataset, variables: Sequence[Variable]) -> Dataset:
    """Return the columns of `dataset` that are among `variables`, binned as in `net`. Reject misspelt names."""
    by_key = {normalise_name(name): name for name in set(net.variables) - set(dataset.names)}
    for name in dataset.names:
        if name not in net.nodes and (intended := by_key.get(normalise_name(name))):
            raise InvalidData(f"the Dataset has {name!r} where the network has {intended!r}; give the frame or file")
    binned = [variable for variable in variables if variable.edges is not None and variable.name in dataset.continuous]
    dataset, names = apply_bins(dataset, binned), set(dataset.names)
    if not (present := [variable for variable in variables if variable.name in names]):
        raise InvalidData(f"no column of {dataset} is named after a variable, which are {format_names(net.variables)}")
    if len(present) < min(len(names), len(variables)):
        sample = open_table(dataset.take(np.arange(min(len(dataset), SAMPLE_ROWS))).to_frame())
        match_columns(sample, variables, (), [name for name in names if name in net.nodes], ())
    return Dataset.read(dataset, variables=present)


def locate_row(data: object, names: Sequence[str], read_options: DatasetOptions, row: int) -> str:
    """Describe the location of `row` in its source, by a file's line or a frame's index."""
    if isinstance(data, Mapping):
        return "the case"
    if isinstance(data, BaseDataset):
        return f"row {row}, counted from 0,"
    return open_table(data, names, TextFormat.from_options(read_options)).describe_row_location(row)


def _encode_single_case(net: Network, case: Mapping[Any, Any], markers: MissingMarkers, unknown: str) -> Dataset:
    discrete = [node.variable for node in net.nodes.values() if node.variable.states]
    codes, values = {variable.name: MISSING for variable in discrete}, dict.fromkeys(net.continuous, math.nan)
    for key, value in case.items():
        name = to_variable_name(key)
        if name not in net.nodes:
            raise InvalidData(f"the case names {name!r}, which is not a variable; {suggest_name(name, net.variables)}")
        if isinstance(value, Iterable) and not isinstance(value, str):
            raise InvalidData(f"a case has one state or number for {name!r}; give several cases as a frame")
        if is_empty(value) or value in markers or name in net.utilities:
            continue
        if name in values:
            values[name] = _parse_finite_number(name, value)
        elif (code := net.node(name).variable.find_code(value)) is not None:
            codes[name] = code
        elif unknown != "missing":
            raise InvalidData(net.node(name).variable.describe_unknown_state(value))
    code_column, value_column = np.array([*codes.values()], np.int64)[:, None], np.array([*values.values()])[:, None]
    return Dataset(discrete, code_column, continuous=net.continuous, numbers=value_column)


def _parse_finite_number(name: str, value: Any) -> float:
    with suppress(TypeError, ValueError, OverflowError):
        if not math.isinf(number := float(value)):
            return number
    raise InvalidData(f"{name!r} is continuous, so the case needs a finite number for it, got {value!r}")


def _align_columns(variables: Sequence[Variable], data: Dataset) -> Dataset:
    """Return the columns in the order of `variables`, with missing values for those that `data` lacks."""
    discrete, continuous = split_variables(variables)
    if (data.variables, data.continuous) == (discrete, continuous):
        return data
    discrete_names = [variable.name for variable in discrete]
    codes = _scatter_columns(data.codes, data.names[: len(data.variables)], discrete_names, MISSING)
    values = _scatter_columns(data.numbers, data.continuous, continuous, math.nan)
    return Dataset(discrete, codes, data.weights, continuous=continuous, numbers=values)


def _scatter_columns(columns: NDArray[Any], names: Sequence[str], order: Sequence[str], fill: float) -> NDArray[Any]:
    indices = {name: index for index, name in enumerate(order)}
    result = np.full((len(order), columns.shape[1]), fill, columns.dtype)
    result[[indices[name] for name in names]] = columns
    return result
