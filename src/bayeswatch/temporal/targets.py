"""From the names of a query's targets to variable indices, and from their posteriors to named columns."""

from collections.abc import Iterable, Mapping

import numpy as np

from bayeswatch import limits
from bayeswatch.array_types import FloatArray
from bayeswatch.errors import InvalidEvidence, TooComplex, suggest_name
from bayeswatch.inference.overflow import build_overflow_error
from bayeswatch.inference.result_columns import build_result_columns
from bayeswatch.temporal.compiled_network import CompiledDBN

Targets = str | Iterable[str] | None


def validate_targets(compiled: CompiledDBN, targets: Targets) -> list[str]:
    """Return the distinct names in `targets`, or for None those of all variables and quantities."""
    valid_names = compiled.positions | dict.fromkeys(compiled.dbn.quantities)
    if targets is None:
        return list(valid_names)
    names = [targets] if isinstance(targets, str) or not isinstance(targets, Iterable) else list(targets)
    for name in names:
        if not isinstance(name, str) or name not in valid_names:
            raise InvalidEvidence(f"there is no variable {name!r}; {suggest_name(name, valid_names)}")
    if not names:
        raise InvalidEvidence("name at least one target, or leave the targets out for all of them")
    return list(dict.fromkeys(names))


def get_target_indices(compiled: CompiledDBN, names: Iterable[str], step_count: int) -> list[int]:
    """Return the variables that these variables and quantities need. Raise `TooComplex` if the result is too large."""
    positions, quantities = compiled.positions, compiled.dbn.quantities
    terms = (term for name in names for term in ([name] if name in positions else quantities[name]))
    indices = sorted({positions[term] for term in terms})
    if (cells := step_count * sum(compiled.cardinalities[index] or 2 for index in indices)) > limits.MAX_NETWORK_CELLS:
        size = f"the result would have {cells:,} cells"
        raise TooComplex(f"{size}, and the limit is {limits.MAX_NETWORK_CELLS:,}; request fewer targets or steps")
    return indices


def build_target_columns(
    compiled: CompiledDBN, names: Iterable[str], posteriors: Mapping[int, FloatArray]
) -> dict[str, FloatArray]:
    """Return the result's columns for the targets `names`, from the `posteriors` of their variables."""
    by_name, states = {}, {}
    for index, posterior in posteriors.items():
        variable = compiled.variables[index]
        if not variable.states and not np.isfinite(posterior).all():
            raise build_overflow_error(variable.name)
        by_name[variable.name], states[variable.name] = posterior, variable.states
    return build_result_columns(names, by_name, states, compiled.dbn.quantities)
