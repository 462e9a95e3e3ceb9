"""Finding the unused columns that seem to be misnamed columns of unmatched variables.

A name that differs only in form ("smoking" or "smoke (y/n)" for "smoke") suffices. A merely similar name counts only
if the column's values fit the variable, so that "test_date" is not taken for "test".
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from itertools import islice, product
from typing import NamedTuple

from bayeswatch.data.columns.number_parser import NUMBER_START
from bayeswatch.data.missing_values import NA_SPELLINGS, is_empty
from bayeswatch.data.tables.base import TableSource
from bayeswatch.data.tables.column_names import split_words
from bayeswatch.data.tables.column_values import factorise_cells, is_numeric
from bayeswatch.model.variable import Variable, fold_text, to_state_name

_MAX_NAME_LENGTH = 100
_MAX_NAME_COMPARISONS = 20_000
_MAX_SAMPLED_COLUMNS = 200
SAMPLE_ROWS = 1000
_MIN_SIMILARITY = 0.75
_ANNOTATION = re.compile(r"\(.*?\)|\[.*?\]|\by(es)?/no?\b", re.IGNORECASE)
_INFLECTION = re.compile(r"(?<=...)(ing|ers?|ed|es|e|s)$")
_FILLER_WORDS = frozenset({"is", "has", "had", "of", "the", "to", "status", "flag", "value", "yn"})
_BOOLEAN_WORDS = frozenset({"yes", "no", "y", "n", "true", "false", "t", "f", "1", "0"})
_GENERIC_STATES = _BOOLEAN_WORDS | {
    *("low", "medium", "middle", "high", "normal", "abnormal", "average", "small", "large", "good", "fair", "poor"),
    *("bad", "none", "mild", "moderate", "severe", "present", "absent", "positive", "negative", "on", "off"),
    *("never", "sometimes", "often", "always", "unknown", "other"),
}


class _ParsedName(NamedTuple):
    text: str
    letters: str
    stems: frozenset[str]
    """The words outside brackets, without inflections and filler words."""
    numerals: tuple[str, ...]
    """The numbers in the name, and a trailing sign as in "CD4-"."""


def find_misnamed_columns(
    table: TableSource, columns: Sequence[int], all_variables: Sequence[Variable], excluded_indices: Collection[int]
) -> dict[str, str]:
    """Return `{column name: variable name}` for `columns` that resemble a variable outside `excluded_indices`."""
    variables = [variable for index, variable in enumerate(all_variables) if index not in excluded_indices]
    if not variables:
        return {}
    column_names = tuple(table.column_names[column] for column in columns)
    same_names, similar_names = _compare_names(column_names, tuple(variable.name for variable in variables))
    misnamed_columns, by_state = dict(same_names), _index_distinctive_states(variables, all_variables)
    if not similar_names and not by_state:
        return misnamed_columns
    sample = table.read_head(SAMPLE_ROWS)

    @lru_cache(maxsize=1)
    def read_values(index: int, include_numeric: bool) -> list[str]:
        cells = sample.get_cells(columns[index])
        values = factorise_cells(cells).values if include_numeric or not is_numeric(cells) else []
        return [to_state_name(value).strip() for value in values if not (is_empty(value) or str(value) in NA_SPELLINGS)]

    for index, variable_index in similar_names:
        if _has_compatible_values(read_values(index, True), variables[variable_index]):
            misnamed_columns.setdefault(column_names[index], variables[variable_index].name)
    # A synonym, such as "gender" for "sex", shows only in its values.
    for index, name in enumerate(column_names[:_MAX_SAMPLED_COLUMNS] if by_state else ()):
        values = read_values(index, False)
        variable = by_state.get(fold_text(values[0])) if values else None
        if variable and not _has_different_numerals(_parse_name(name), _parse_name(variable.name)):
            codes = set(map(variable.find_folded_code, values))
            if None not in codes and len(codes) > 1:
                misnamed_columns.setdefault(name, variable.name)
    return misnamed_columns


@lru_cache(maxsize=16)
def _compare_names(
    column_names: tuple[str, ...], variable_names: tuple[str, ...]
) -> tuple[list[tuple[str, str]], list[tuple[int, int]]]:
    """Return the pairs of names that differ only in form, and the index pairs of names that are similar."""
    columns, variables = list(map(_parse_name, column_names)), list(map(_parse_name, variable_names))
    by_form = {(name.stems, name.numerals): name.text for name in variables if name.stems}
    same_names = [(name.text, match) for name in columns if (match := by_form.get((name.stems, name.numerals)))]
    pairs = islice(_iter_candidate_pairs(columns, variables), _MAX_NAME_COMPARISONS)
    return same_names, [(i, j) for i, j in pairs if _is_similar(columns[i], variables[j])]


def _parse_name(text: str) -> _ParsedName:
    short_text = text[:_MAX_NAME_LENGTH]
    words = split_words(_ANNOTATION.sub(" ", short_text)) or split_words(short_text)
    letters = [word for word in words if not word.isdecimal()]
    stems = frozenset(_INFLECTION.sub("", word) for word in letters if word not in _FILLER_WORDS)
    numerals = tuple(word.lstrip("0") for word in words if word.isdecimal())
    numerals += (text[-1],) if text.endswith(("+", "-")) else ()
    return _ParsedName(text, "".join(letters), stems or frozenset(letters), numerals)


def _iter_candidate_pairs(columns: list[_ParsedName], variables: list[_ParsedName]) -> Iterator[tuple[int, int]]:
    """Yield the index pairs of names that have a word with the same initial, and whose numerals do not differ."""
    buckets: dict[tuple[str, tuple[str, ...] | None], list[int]] = defaultdict(list)
    for index, name in enumerate(variables):
        for initial in {stem[0] for stem in name.stems}:
            buckets[initial, name.numerals].append(index)
            buckets[initial, None].append(index)
    for column, name in enumerate(columns):
        keys = product({stem[0] for stem in name.stems}, (name.numerals, ()) if name.numerals else (None,))
        yield from ((column, index) for index in sorted({index for key in keys for index in buckets.get(key, ())}))


def _has_different_numerals(first: _ParsedName, second: _ParsedName) -> bool:
    """Return whether the names are numbered differently, as are sensor_18 and sensor_19."""
    return bool(first.numerals and second.numerals) and first.numerals != second.numerals


def _is_similar(first: _ParsedName, second: _ParsedName) -> bool:
    """Return whether one name has all the words of the other, abbreviates it, or misspells it."""
    shorter, longer = sorted((first, second), key=lambda name: len(name.letters))
    if len(shorter.letters) < 2:
        return False
    if shorter.stems <= longer.stems:
        return True
    if len(shorter.letters) < 3:
        return False
    if all(len(stem) > 2 and any(other.startswith(stem) for other in longer.stems) for stem in shorter.stems):
        return True
    # Compare only the words that differ, since a long common word would make any two names similar.
    texts = ["".join(sorted(name.stems - other.stems)) for name, other in ((first, second), (second, first))]
    texts = texts if len(first.stems) == len(second.stems) > 1 else [first.letters, second.letters]
    return texts[0][:1] == texts[1][:1] and SequenceMatcher(None, texts[0], texts[1]).ratio() >= _MIN_SIMILARITY


def _has_compatible_values(values: Sequence[str], variable: Variable) -> bool:
    """Return whether at least half of a column's distinct `values` could be values of `variable`."""
    is_numeric_variable = not variable.states or variable.edges is not None

    def is_possible(value: str) -> bool:
        if is_numeric_variable and NUMBER_START.match(value) and not re.match(r"\d+[-/:]\d", value):
            return True
        return variable.find_folded_code(value) is not None

    if variable.states and not is_numeric_variable:
        # Initials may stand for the states, and so may flags or the codes 1 and 2 for two states.
        codes = {state[:1].lower() for state in variable.states}
        codes |= {*_BOOLEAN_WORDS, "2"} if len(variable.states) == 2 else set()
        if 0 < len(values) <= len(variable.states) and codes.issuperset(map(str.lower, values)):
            return True
    return 2 * sum(map(is_possible, values)) >= len(values) > 0


def _index_distinctive_states(variables: Sequence[Variable], all_variables: Sequence[Variable]) -> dict[str, Variable]:
    """Index by their states the `variables` that have two or more states that unrelated columns seldom hold.

    States that several of `all_variables` have are a scale, such as agree and disagree, and identify none of them.
    """
    variables = [variable for variable in variables if variable.edges is None and _fold_if_distinctive(variable.states)]
    scale_counts = Counter(frozenset(variable.states) for variable in all_variables) if variables else {}
    return {
        state: variable
        for variable in variables
        if scale_counts[frozenset(variable.states)] == 1
        for state in _fold_if_distinctive(variable.states)
    }


@lru_cache(maxsize=1024)
def _fold_if_distinctive(states: tuple[str, ...]) -> list[str]:
    texts = list(map(fold_text, states))
    distinctive_count = sum(len(text) > 2 and text.isalpha() and text not in _GENERIC_STATES for text in texts)
    return texts if distinctive_count > 1 else []
