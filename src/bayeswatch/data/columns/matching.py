"""Assigning the columns of a table to variables."""

from collections.abc import Collection, Mapping, Sequence

from bayeswatch.data.columns.similar_names import find_misnamed_columns
from bayeswatch.data.tables.base import TableSource
from bayeswatch.data.tables.column_names import normalise_name
from bayeswatch.errors import Argument, InvalidData, format_names, suggest_name
from bayeswatch.model.variable import Variable, to_state_name

_MAX_LISTED_MISNAMED_COLUMNS = 20


class _NameIndex:
    """Finds a variable's index by name: first ignoring letter case and spacing, then also ignoring word separators."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = names
        self.find_exact = Variable("columns", tuple(names)).find_folded_code
        self._by_key: dict[str, int | None] = {}

    def find_normalised(self, name: str) -> int | None:
        if not self._by_key:
            for index, key in enumerate(map(normalise_name, self.names)):
                self._by_key[key] = None if key in self._by_key else index
        return self._by_key.get(normalise_name(name))

    def find_variable(self, name: str) -> int | None:
        index = self.find_exact(name)
        return self.find_normalised(name) if index is None else index


def match_columns(
    table: TableSource,
    variables: Sequence[Variable],
    ignore: Collection[object],
    targets: Collection[str],
    reserved_columns: Collection[int],
) -> dict[int, int]:
    """Map the index of each variable that is read to its column.

    `ignore` names columns or variables. `targets` are not read either, and need not exist. `reserved_columns` have
    another use, such as weights.

    Raises:
        InvalidData: No column matches, two match one variable, or an unused column resembles an unmatched variable.
    """
    names, column_names = [variable.name for variable in variables], table.column_names
    name_index = _NameIndex(names)
    excluded_variables, excluded_columns = _resolve_ignore(table, name_index, ignore, targets)
    columns: dict[int, int] = {}
    matched_variables: set[int] = set()
    unused_columns: Sequence[int] = range(len(column_names))
    for find_variable in (name_index.find_exact, name_index.find_normalised):
        earlier_matches, remaining = set(columns), []
        for column in unused_columns:
            if (index := find_variable(column_names[column])) is None:
                remaining.append(column)
                continue
            matched_variables.add(index)
            if column in excluded_columns or index in excluded_variables or index in earlier_matches:
                continue
            if columns.setdefault(index, column) != column:
                duplicates = format_names([column_names[columns[index]], column_names[column]])
                hint = t"remove one, or list it in {Argument('ignore')}"
                raise InvalidData(t"{table.display_name} has two columns for {names[index]!r}: {duplicates}; {hint}")
        unused_columns = remaining
    if not matched_variables and not reserved_columns:
        detail = f"its columns are {format_names(column_names) or 'none'}, and the variables are {format_names(names)}"
        raise InvalidData(f"no column of {table.display_name} is named after a variable: {detail}")
    resolved = matched_variables | excluded_variables
    for name in table.index_names:
        if (index := name_index.find_variable(name)) is not None and index not in resolved:
            cause = f"the frame's index {name!r} is not read, and the variable {names[index]!r} has no column"
            raise InvalidData(t"{cause}; call reset_index() to use it, or give {Argument('ignore', [names[index]])}")
    excluded_columns.update(reserved_columns)
    unused_columns = [column for column in unused_columns if column not in excluded_columns]
    if unused_columns and (misnamed_columns := find_misnamed_columns(table, unused_columns, variables, resolved)):
        raise _build_misnamed_error(table, misnamed_columns)
    return columns


def _build_misnamed_error(table: TableSource, misnamed_columns: Mapping[str, str]) -> InvalidData:
    pairs = list(misnamed_columns.items())[:_MAX_LISTED_MISNAMED_COLUMNS]
    (column_name, variable_name), *others = pairs
    other_pairs = "".join(f"; likewise {column!r} for {variable!r}" for column, variable in others)
    cause = f"is not a variable, but resembles {variable_name!r}, which has no column{other_pairs}"
    hint = t"rename the column to use it, or give {Argument('ignore', list(dict(pairs)))}"
    return InvalidData(t"column {column_name!r} of {table.display_name} {cause}; {hint}")


def _resolve_ignore(
    table: TableSource, name_index: _NameIndex, ignore: Collection[object], targets: Collection[str]
) -> tuple[set[int], set[int]]:
    """Return the indices of the variables and of the columns that are not read."""
    variable_indices, columns = set[int](), set[int]()
    names, column_names = name_index.names, set(table.column_names)
    for name in [*targets, *map(to_state_name, ignore)]:
        index = name_index.find_variable(name)
        # With columns "smoke" and "SMOKE", the second name selects that column alone.
        if index is not None and (names[index] == name or name not in column_names):
            variable_indices.add(index)
        elif matches := table.find_columns(name):
            columns.update(matches)
        elif name not in targets and name not in table.index_names:
            hint = suggest_name(name, [*table.column_names, *names])
            raise InvalidData(f"{table.display_name} has no column {name!r} to ignore, nor is it a variable; {hint}")
    return variable_indices, columns
