"""The commands that validate a network file and convert it to another format."""

from typing import Annotated, Any

from typer import Argument, Option

import bayeswatch as bw
from bayeswatch.cli.options import Json, NetworkFile, Repair, load_network
from bayeswatch.cli.output import check_not_input, check_rewritable, print_json, print_stdout
from bayeswatch.formatting import format_count, join_words
lazy from bayeswatch.formats.capabilities import count_optional_features, strip_attachments


def check_network(network: NetworkFile, repair: Repair = False, json: Json = False) -> None:
    """List every error in a network, or compare each stated statistic with the achieved one."""
    net = load_network(network, repair)
    audit = bw.audit(net)
    counts = {"variables": len(net.variables), "arcs": len(net.graph.arcs)}
    counts |= {"monitors": len(net.monitors)} if isinstance(net, bw.Network) else {"lags": net.lag}
    if json:
        print_json({**counts, "repairs": net.repairs, **audit.to_dict()})
        return
    if audit:
        print_stdout(f"{audit}\n")
    sizes = ", ".join(format_count(count, noun.removesuffix("s")) for noun, count in counts.items())
    print_stdout(f"{network} is valid{' once repaired' * bool(net.repairs)}: {sizes}.")
    if conflict_count := sum(check not in audit.reversals for check in audit.conflicts):
        print_stdout(f"Statistics that conflict, and are met as closely as they can be: {conflict_count}.")
    if count := len(audit.reversals):
        print_stdout(f"Factors that are reversed, so that they act against their stated direction: {count}.")


def convert_network(
    network: NetworkFile,
    output: Annotated[str, Argument(help="The file to write: .yaml, .json, .net, .xdsl, .bif, .xml, .uai or .pb.")],
    repair: Repair = False,
    strip: Annotated[bool, Option("--plain", help="Omit monitors, bins and quantities.")] = False,
    steps: Annotated[int | None, Option(min=1, help="Unroll a dynamic network into this many steps.")] = None,
    json: Json = False,
) -> None:
    """Write a network in another format, and list the features that the format cannot store."""
    if strip or steps is not None:
        check_not_input(output, network, "what --plain omits" if strip else "the dynamic network")
    check_rewritable(output, network)
    source: Any = load_network(network, repair)
    converted = source if steps is None else bw.unroll(source, steps)
    bw.save(strip_attachments(converted) if strip else converted, output)
    source_features = count_optional_features(converted)
    saved_features = count_optional_features(bw.load(output)) if source_features else {}
    omitted = [feature for feature, count in source_features.items() if saved_features.get(feature, 0) < count]
    variable_count = len(converted.variables)
    if json:
        print_json({"output": output, "variables": variable_count, "repairs": source.repairs, "left_out": omitted})
    else:
        note = f" Left out: {join_words(omitted)}." if omitted else ""
        print_stdout(f"Wrote {format_count(variable_count, 'variable')} to {output}.{note}")
