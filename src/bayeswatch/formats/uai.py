"""The format of the UAI inference competitions, in which variables and states are numbered and have no names."""

import re
from collections.abc import Sequence

from bayeswatch import limits
from bayeswatch.formats.capabilities import AnyNetwork, validate_writable
from bayeswatch.formats.intermediate.axis_order import repair_pgmpy_order, repair_pyagrum_order
from bayeswatch.formats.intermediate.builder import build_network
from bayeswatch.formats.intermediate.identifiers import METADATA_KEY, IdentifierEscaper
from bayeswatch.formats.intermediate.spec import DistributionSpec, NameTuple, NetworkSpec, VariableSpec
from bayeswatch.formats.parsing.floats import format_rows
from bayeswatch.formats.parsing.source import decode_source
from bayeswatch.formats.parsing.tokenizer import WordReader
from bayeswatch.model.validation import ValidationErrors

_COMMENT = re.compile(r"#[^\r\n]*+")
_METADATA = re.compile(rf"# {METADATA_KEY}: ([^\r\n]*+)")
# pyAgrum ends the line of every scope with a comment in exactly this form.
_PYAGRUM_SCOPE = re.compile(r"   # (?<=[0-9]   # )")


def read_network(content: bytes, errors: ValidationErrors) -> AnyNetwork:
    text = decode_source(content)
    words = WordReader(_COMMENT.sub("", text))
    if (network_type := words.read_word()) == "MARKOV":
        raise words.build_error("this is a Markov network, whose factors have no direction; only BAYES files are read")
    if network_type != "BAYES":
        raise words.build_unexpected_error("'BAYES'")
    # Every state needs a number in a table, so the remaining words bound the total number of states.
    spec, state_budget = NetworkSpec(words.get_line), words.remaining_count
    for index in range(words.read_integer("the number of variables", 1, words.remaining_count)):
        max_count = min(limits.MAX_STATES, state_budget)
        state_count = words.read_integer(f"the number of states of variable {index}", 1, max_count)
        state_budget -= state_count
        spec.variables.append(VariableSpec(str(index), _to_index_names(range(state_count)), words.index))
    scopes, variable_count = [], len(spec.variables)
    for _ in range(words.read_integer("the number of tables", 0, words.remaining_count)):
        scope_size = words.read_integer("the size of a scope", 1, variable_count)
        scopes.append([str(words.read_integer("a variable", 0, variable_count - 1)) for _ in range(scope_size)])
    for *parents, name in scopes:
        cell_count = words.read_integer(f"the size of the table of variable {name}", 0, words.remaining_count)
        spec.distributions.append(DistributionSpec(name, parents, words.index, words.read_floats(cell_count)))
    if words.read_word():
        raise words.build_unexpected_error("the end of the file")
    if metadata := _METADATA.search(text):
        spec.metadata = metadata[1], words.index
    if scopes and len(_PYAGRUM_SCOPE.findall(text)) == len(scopes):
        repair_pyagrum_order(spec, errors, spec.distributions[0].location, "delete the comments")
    else:
        repair_pgmpy_order(spec, errors)
    return build_network(spec, errors)


def write_network(net: AnyNetwork) -> bytes:
    net = validate_writable(net, "UAI")
    escaper = IdentifierEscaper(net, _to_index_names, _to_index_names)
    variable_count = str(len(net.variables))
    lines = ["BAYES", variable_count, " ".join(str(len(net.states(name))) for name in net.variables), variable_count]
    for name in net.variables:
        family = [escaper.names[member] for member in (*net.parents(name), name)]
        lines.append(f"{len(family)} {' '.join(family)}")
    for name in net.variables:
        table = net.table(name)
        lines += ["", str(table.size), *format_rows(table)]
    # The comment follows the last table, where a solver that does not support comments has stopped reading.
    if escaper.metadata:
        lines += ["", f"# {METADATA_KEY}: {escaper.metadata}"]
    return "\n".join([*lines, ""]).encode()


def _to_index_names(names: Sequence[object]) -> NameTuple:
    return tuple(map(str, range(len(names))))
