"""Files from tools that order a table's axes against the format's specification. Reading them requires `repair`."""

import numpy as np

from bayeswatch.formats.intermediate.spec import AxisOrder, DistributionSpec, NetworkSpec
from bayeswatch.model.validation import ROW_SUM_TOLERANCE, ValidationErrors


def repair_pyagrum_order(spec: NetworkSpec, errors: ValidationErrors, location: int, removal_hint: str) -> None:
    """Report and reorder the tables of an XDSL or UAI file from pyAgrum, in which the first parent changes fastest.

    pyAgrum also reads in that order, so a correct file that it opens and saves is still correct, and has the same
    signature. `removal_hint` says how to remove that signature.
    """
    if affected := [cpd for cpd in spec.distributions if len(cpd.parents) > 1]:
        cause = "pyAgrum seems to have written this file, and it reverses the parents in tables such as"
        hint = f"reorder them, or {removal_hint} if pyAgrum only opened and saved another tool's file"
        message = f"{cause} {affected[0].name!r}; {hint}"
        condition = "if the network was made in pyAgrum"
        errors.add_repairable(spec.format_message(location, message), "read the tables in pyAgrum's order", condition)
        for cpd in affected:
            cpd.axis_order = AxisOrder.PARENTS_REVERSED


def repair_pgmpy_order(spec: NetworkSpec, errors: ValidationErrors) -> None:
    """Report and reorder the tables of a UAI file from pgmpy, which reverses all axes. Only the row sums reveal it."""
    state_counts = {variable.name: len(variable.states) for variable in spec.variables}

    def are_all_normalised(child_axis: int) -> bool:
        return all(_is_normalised(cpd, state_counts[cpd.name], child_axis) for cpd in spec.distributions)

    if not are_all_normalised(1) and are_all_normalised(0):
        message = "pgmpy seems to have written this file, as its rows sum to 1 only in pgmpy's order"
        location = spec.distributions[0].location
        errors.add_repairable(spec.format_message(location, message), "read the tables in pgmpy's order", "if so")
        for cpd in spec.distributions:
            cpd.axis_order = AxisOrder.ALL_REVERSED


def _is_normalised(cpd: DistributionSpec, state_count: int, child_axis: int) -> bool:
    """Return whether the rows sum to 1 if the child's state changes fastest (`child_axis` 1) or slowest (0)."""
    if cpd.values is None or cpd.values.size % state_count:
        return False
    with np.errstate(all="ignore"):
        totals = cpd.values.reshape((-1, state_count) if child_axis else (state_count, -1)).sum(axis=child_axis)
    return bool((np.abs(totals - 1) <= ROW_SUM_TOLERANCE).all())
