"""The `BayesianNetwork` message of the gRPC service, which is also the content of a `.pb` file."""

import math
from collections.abc import Mapping, Sequence
from itertools import count, product, repeat
from operator import attrgetter

import numpy as np
from numpy.typing import NDArray

from bayeswatch import limits
from bayeswatch.array_types import FloatArray
from bayeswatch.errors import FormatError, format_names
from bayeswatch.formats.capabilities import AnyNetwork, Feature, validate_writable
from bayeswatch.formats.wire import messages
from bayeswatch.formats.wire.float32 import to_shortest_decimals
from bayeswatch.formats.wire.messages import BayesianNetwork, Message, RowValue, UndecodedRow, UndecodedTable
from bayeswatch.formats.wire.monitors import decode_monitors, encode_monitor
from bayeswatch.model.network import Network, check_network_size
from bayeswatch.model.node import Node
from bayeswatch.model.state_order import with_legacy_outcome
from bayeswatch.model.validation import MAX_REPORTED_ROWS, ValidationErrors, check_table_size, find_duplicates
from bayeswatch.model.variable import Variable

# Invalid rows are reported one by one only if the row count is within this margin of a plausible one.
_ROW_COUNT_MARGIN = 1000
_ROW_BATCH_SIZE = 1024
# No message is encoded as this byte, so it cannot be mistaken for a state.
_END_OF_ROW = b"\xff"
_ROW_SEPARATOR: bytes = UndecodedRow(values=[_END_OF_ROW]).SerializeToString()


class WireVariable:
    """A variable with its `raw_states` as in the message, where they may be duplicates or have empty names."""

    def __init__(
        self, name: str, raw_states: list[str], order: Message | None, is_monitored: bool, errors: ValidationErrors
    ) -> None:
        self.name, self.raw_states, self.table_name = name, raw_states, f"the table of {name!r}"
        self.codes = {state: code for code, state in enumerate(dict.fromkeys(raw_states))}
        """The state index in `variable` of each name in `raw_states`."""
        self.codes_by_bytes = {RowValue(name=state).SerializeToString(): code for state, code in self.codes.items()}
        if len(self.codes) < len(raw_states):
            duplicates = format_names(find_duplicates(raw_states))
            errors.add_repairable(f"{name!r} repeats the state {duplicates}", "kept the last")
        states, placeholders = list(self.codes), (f"unnamed_{index}".removesuffix("_1") for index in count(1))
        for code, state in enumerate(states):
            if not state.strip():
                states[code] = next(placeholder for placeholder in placeholders if placeholder not in self.codes)
                errors.add_repairable(f"{name!r} has a state with an empty name", f"named it {states[code]!r}")
        self.variable = _build_variable(name, tuple(states), order, is_monitored)


def _build_variable(name: str, states: tuple[str, ...], state_order: Message | None, is_monitored: bool) -> Variable:
    """Return the variable. An `Anomaly` names no state, so only an unordered, unmonitored one may lack an outcome."""
    if state_order is None:
        return with_legacy_outcome(Variable(name, states))
    variable = Variable(name, states, outcome=state_order.outcome or None)
    if state_order.unordered and not is_monitored:
        return variable
    return with_legacy_outcome(variable, is_fitted=state_order.unordered)


def read_network(content: bytes, errors: ValidationErrors) -> Network:
    return decode_network(messages.decode_message(BayesianNetwork, content), errors)[0]


def decode_network(message: Message, errors: ValidationErrors) -> tuple[Network, list[list[int]]]:
    """Return the network and, per variable, the index of each state in `message`, since repair merges duplicates."""
    priors, tables = message.discreteDistributions, message.conditionalProbabilityTables
    check_network_size(len(priors) + len(tables), 0)
    state_orders = {order.name: order for order in message.state_orders}
    declarations = [(prior.name, prior.variables) for prior in priors]
    declarations += [(table.name, table.outvars) for table in tables]
    monitored = {anomaly.varName for anomaly in message.anomalies}
    variables = [
        WireVariable(name, [state.name for state in states], state_orders.get(name), name in monitored, errors)
        for name, states in declarations
    ]
    by_name = {variable.name: variable for variable in variables}
    _validate_state_orders(message.state_orders, by_name, errors)
    nodes = list(map(_decode_prior_node, priors, variables, strict=False))
    for table, child in zip(tables, variables[len(priors) :], strict=True):
        nodes.append(_decode_table_node(table, child, by_name, errors))
    net = Network(nodes, decode_monitors(message.anomalies, errors), errors=errors)
    return net, [[variable.codes[state] for state in variable.raw_states] for variable in variables]


def _validate_state_orders(orders: list[Message], by_name: dict[str, WireVariable], errors: ValidationErrors) -> None:
    for name in find_duplicates(order.name for order in orders):
        errors.add(f"state_orders repeats {name!r}")
    for order in orders:
        if order.name not in by_name:
            errors.add(f"state_orders names {errors.describe_unknown_variable(order.name, by_name)}")
        elif order.outcome not in ("", *(variable := by_name[order.name].variable).states):
            errors.add(f"in state_orders, {variable.describe_unknown_state(order.outcome, errors.includes_hints)}")


def _decode_prior_node(prior: Message, child: WireVariable) -> Node:
    probabilities = {state.name: state.probability for state in prior.variables}
    return Node.from_table(child.variable, (), to_shortest_decimals(list(probabilities.values())))


def _decode_table_node(
    table: Message, child: WireVariable, by_name: Mapping[str, WireVariable], errors: ValidationErrors
) -> Node:
    parents = tuple(parent.name for parent in table.randomVariables)
    axes = [*(by_name[parent] for parent in parents if parent in by_name), child]
    # `Network` reports unknown parents and variables without states.
    is_decodable = len(axes) > len(parents) and all(axis.raw_states for axis in axes)
    cells = _decode_cpt(table, axes, errors) if is_decodable else None
    return Node(child.variable, parents) if cells is None else Node.from_table(child.variable, parents, cells)


def _decode_cpt(table: Message, axes: list[WireVariable], errors: ValidationErrors) -> FloatArray | None:
    table_name, shape = axes[-1].table_name, [len(axis.codes) for axis in axes]
    check_table_size(table_name, shape)
    cell_count, max_row_count = math.prod(shape), math.prod(len(axis.raw_states) for axis in axes)
    row_count = len(rows := table.conditionalProbabilityRows)
    if not cell_count // 2 - _ROW_COUNT_MARGIN <= row_count <= 2 * max_row_count + _ROW_COUNT_MARGIN:
        errors.add(f"{table_name} has {row_count:,} rows, but its parents and states need {cell_count:,}")
        return None
    if (codes := _decode_row_codes(table, axes)) is None:
        _report_invalid_rows(rows, axes, errors)
        return None
    cell_indices = np.ravel_multi_index(tuple(codes), shape)
    occurrences = np.bincount(cell_indices, minlength=cell_count)
    if occurrences.max() > 1:
        _report_duplicate_rows(occurrences.reshape(shape), axes, errors)
    last_rows = np.full(cell_count, -1)
    np.maximum.at(last_rows, cell_indices, np.arange(row_count))
    # A cell without a row has the index -1, which selects the NaN.
    return to_shortest_decimals([*map(attrgetter("probability"), rows), math.nan]).take(last_rows).reshape(shape)


def _decode_row_codes(table: Message, axes: Sequence[WireVariable]) -> NDArray[np.int64] | None:
    """Return the state index of each row on each axis, or None if a row is invalid.

    States are looked up by their bytes, since creating a message object for each would take twice as long.
    """
    table.DiscardUnknownFields()  # So that equal names have equal bytes.
    rows, stride = UndecodedTable.FromString(table.SerializeToString()).rows, len(axes) + 1
    codes = np.empty((len(axes), len(rows)), np.int64)
    for start in range(0, len(rows), _ROW_BATCH_SIZE):
        batch = rows[start : start + _ROW_BATCH_SIZE]
        # Concatenated messages are parsed as one, with their repeated fields joined.
        values = UndecodedRow.FromString(_ROW_SEPARATOR.join(batch) + _ROW_SEPARATOR).values[:]
        if values[len(axes) :: stride] != [_END_OF_ROW] * len(batch):
            return None
        for index, axis in enumerate(axes):
            axis_codes = map(axis.codes_by_bytes.get, values[index::stride], repeat(-1))
            codes[index, start : start + len(batch)] = np.fromiter(axis_codes, np.int64, len(batch))
    return codes if codes.min(initial=0) >= 0 else None


def _report_invalid_rows(rows: Sequence[Message], axes: Sequence[WireVariable], errors: ValidationErrors) -> None:
    table_name, expected = axes[-1].table_name, f"{len(axes)}: each parent's, then its own"
    for index, row in enumerate(rows, 1):
        if (width := len(row.randomVariableValues)) != len(axes):
            errors.add(f"row {index:,} of {table_name} names {width} states, but needs {expected}")
            return
    for index, axis in enumerate(axes):
        states = dict.fromkeys(row.randomVariableValues[index].name for row in rows)
        for state in [state for state in states if state not in axis.codes][:MAX_REPORTED_ROWS]:
            errors.add(f"in {table_name}, {axis.variable.describe_unknown_state(state, errors.includes_hints)}")


def _report_duplicate_rows(occurrences: NDArray[np.int64], axes: list[WireVariable], errors: ValidationErrors) -> None:
    """Report the rows that occur more often than duplicate states, which are already reported, account for."""
    expected = np.ones((), np.int64)
    for axis in axes:
        expected = np.multiply.outer(expected, np.bincount([axis.codes[state] for state in axis.raw_states]))
    if len(surplus := np.argwhere(occurrences > expected)):
        states = zip(axes, surplus[0], strict=True)
        first_label = ", ".join(f"{axis.name}={axis.variable.states[code]}" for axis, code in states)
        suffix = f" and {len(surplus) - 1:,} more" if len(surplus) > 1 else ""
        errors.add_repairable(f"{axes[-1].table_name} repeats the row ({first_label}){suffix}", "kept the last")


def write_network(net: AnyNetwork) -> bytes:
    """Encode `net`. The message lists the variables without parents first."""
    monitors_by_name = net.monitors if isinstance(net, Network) else {}
    monitors = [encode_monitor(name, monitor) for name, monitor in monitors_by_name.items()]
    unsupported = [error for _, monitor_errors in monitors for error in monitor_errors]
    net = validate_writable(net, "the wire message", (Feature.MONITORS,), unsupported)
    _check_message_size(net)
    message = BayesianNetwork(anomalies=[fields for fields, _ in monitors])
    for name, node in net.nodes.items():
        if (state_order := _encode_state_order(node.variable)) is not None:
            message.state_orders.append(state_order)
        states, values = node.variable.states, net.table(name).ravel().tolist()
        if not node.parents:
            entries = [{"name": state, "probability": prior} for state, prior in zip(states, values, strict=True)]
            message.discreteDistributions.add(name=name, variables=entries)
            continue
        parents, outvars = _to_name_messages(node.parents), _to_name_messages(states)
        table = message.conditionalProbabilityTables.add(name=name, randomVariables=parents, outvars=outvars)
        cells = product(*(_to_name_messages(net.states(member)) for member in (*node.parents, name)))
        for labels, probability in zip(cells, values, strict=True):
            table.conditionalProbabilityRows.add(randomVariableValues=labels, probability=probability)
    return bytes(message.SerializeToString())


def _encode_state_order(variable: Variable) -> Message | None:
    """Return the `StateOrder` of `variable`, or None if it decodes to the same variable without one."""
    order = BayesianNetwork.StateOrder(name=variable.name, unordered=not variable.is_ordered, outcome=variable.outcome)
    declared, default = (_build_variable(variable.name, variable.states, option, False) for option in (order, None))
    return None if (declared.is_ordered, declared.outcome) == (default.is_ordered, default.outcome) else order


def _to_name_messages(names: Sequence[str]) -> list[dict[str, str]]:
    return [{"name": name} for name in names]


def _check_message_size(net: Network) -> None:
    """Reject a message that would be too large to load. Each cell names its states, so it far exceeds the CPTs."""
    state_bytes = {name: 6 + len("".join(net.states(name)).encode()) / len(net.states(name)) for name in net.variables}
    sizes = {
        name: net.table(name).size * (8 + sum(state_bytes[member] for member in (*net.parents(name), name)))
        for name in net.variables
    }
    if (total := sum(sizes.values())) > limits.MAX_FILE_BYTES:
        cause = f"the wire message would take {total:,.0f} bytes, most of all for {max(sizes, key=sizes.__getitem__)!r}"
        raise FormatError(f"{cause}, and the limit is {limits.MAX_FILE_BYTES:,}. Save it as .json or .yaml")
