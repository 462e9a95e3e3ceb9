"""The descriptions of a stored network and of its variables."""

import math
from typing import Any

import numpy as np

from bayeswatch.formats.capabilities import AnyNetwork, get_template
from bayeswatch.model.annotations import Label
from bayeswatch.model.distributions.discrete import DiscreteCPD
from bayeswatch.model.distributions.influence_diagram import UtilityTable
from bayeswatch.model.dynamic_network import DynamicNetwork
from bayeswatch.model.network import Network
from bayeswatch.model.node import Node
from bayeswatch.rules.describe import describe
from bayeswatch.service.api.responses import NetworkOutline, TableRow, TableSlice, VariableDetail, VariableOutline

_MAX_EXPANDED_CELLS = 2**20
_MAX_RETURNED_CELLS = 2**17


def build_outline(net: AnyNetwork, rules: bool = False) -> NetworkOutline:
    return NetworkOutline(
        kind="dynamic" if isinstance(net, DynamicNetwork) else "decision" if net.decisions else "static",
        description=net.description,
        quantities=list(net.quantities),
        variables=[VariableOutline(**_collect_variable_fields(net, name)) for name in net.variables],
        rules=describe(net) if rules else None,
    )


def build_variable_detail(net: AnyNetwork, name: str, start: int, rows: int) -> VariableDetail:
    fields = _collect_variable_fields(net, name)
    table = _slice_table(get_template(net), net.node(name), start, rows)
    return VariableDetail(**fields, rule=describe(net, name), table=table)


def _collect_variable_fields(net: AnyNetwork, name: str) -> dict[str, Any]:
    node = net.node(name)
    monitor = net.monitors.get(name) if isinstance(net, Network) else None
    return {
        "name": name,
        "kind": node.kind,
        "states": node.variable.states,
        "parents": node.parents,
        "changes": isinstance(net, DynamicNetwork) and name not in net.static,
        "edges": node.variable.edges and [edge if math.isfinite(edge) else str(edge) for edge in node.variable.edges],
        **net.labels.get(name, Label())._asdict(),
        "monitor": monitor and monitor.describe(),
    }


def _slice_table(net: Network, node: Node, start: int, rows: int) -> TableSlice | None:
    parent_states = [net.states(parent) for parent in node.parents]
    shape = [len(states) for states in parent_states]
    row_count, columns = math.prod(shape), list(node.variable.states) or ["utility"]
    cpd, is_small = node.distribution, row_count * len(columns) <= _MAX_EXPANDED_CELLS
    if isinstance(cpd, UtilityTable):
        table = cpd.values
    elif isinstance(cpd, DiscreteCPD) and (len(cpd.factors) == 1 or is_small):
        table = net.table(node.variable.name)
    else:
        return None
    max_rows = max(1, _MAX_RETURNED_CELLS // (len(columns) + len(parent_states)))
    row_range = range(row_count)[start:][: min(rows, max_rows)]
    codes = np.unravel_index(np.arange(row_range.start, row_range.stop), shape or [1])
    labels = [np.array(states, object)[indices] for states, indices in zip(parent_states, codes, strict=False)]
    values = table.reshape(row_count, -1)[row_range.start : row_range.stop].tolist()
    table_rows = [TableRow(states, row) for row, *states in zip(values, *labels, strict=True)]
    return TableSlice(columns=columns, total_rows=row_count, rows=table_rows)
