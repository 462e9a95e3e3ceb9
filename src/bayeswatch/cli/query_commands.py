"""Presenters for the operations on one case whose commands have further options or an output of their own."""

from typing import Annotated

from typer import Argument, Option

import bayeswatch as bw
from bayeswatch.cli.command_builder import Invocation, Presenter
from bayeswatch.cli.options import Json, MaxCount, Repeated
from bayeswatch.cli.output import check_not_input, print_json, print_result, print_stderr, print_stdout
from bayeswatch.errors import InvalidEvidence
from bayeswatch.formatting import format_table


def present_query(
    invocation: Invocation,
    plan: Annotated[bool, Option("--plan", help="Show the cost of an exact answer, without running it.")] = False,
    json: Json = False,
) -> None:
    if plan:
        arguments = {name: invocation.arguments[name] for name in ("targets", "evidence", "series", "as_of", "do")}
        print_result(bw.plan(invocation.net, **arguments), json)
        return
    answer = invocation.call_function()
    if not json:
        print_stdout(answer)
        if answer.quantities:
            print_stdout("\n" + format_table(("quantity", "value"), list(answer.quantities.items())))
        return
    posteriors, quantities = answer.to_dict(), {"quantities": answer.quantities} if invocation.net.quantities else {}
    is_nested = answer.approximate or quantities.keys() & posteriors.keys()
    print_json((answer.diagnostics | {"posteriors": posteriors} if is_nested else posteriors) | quantities)
    for verdict in answer.anomalies.values():
        print_stderr(verdict)


def present_explanation(
    invocation: Invocation,
    # These two replace the library's pair of lists, which a command always sets to the same variables.
    reverse_explain_list: Annotated[bool, Option("--why-good", help="Explain what keeps the risk low.")] = False,
    reverse_evidence: Annotated[
        Repeated, Option("--reverse", metavar="VARIABLE", help="Reverse its direction.")
    ] = None,
    include_list: Annotated[Repeated, Option("--include", metavar="VARIABLE", help="Move only these.")] = None,
    max_count: Annotated[int, Option("--most", min=1, help="The number of causes to print per target.")] = 5,
    json: Json = False,
) -> None:
    net = invocation.net
    names = {net.node(name).variable.name for name in reverse_evidence or ()}
    names ^= set(net.variables if reverse_explain_list else ())
    directions = {"reverse_explain_list": names, "reverse_evidence": names}
    result = invocation.call_function(include_list=include_list or (), **directions)
    print_result(result, json, None if json else max_count)


def present_description(
    invocation: Invocation,
    variable: Annotated[Repeated, Argument(metavar="[VARIABLE]...", help="Only these variables.")] = None,
    json: Json = False,
) -> None:
    net = invocation.net
    if json:
        print_json({name: bw.describe(net, name) for name in variable or net.variables})
    else:
        print_stdout("\n\n".join(bw.describe(net, name) for name in variable) if variable else bw.describe(net))


def present_anomalies(invocation: Invocation, json: Json = False) -> None:
    if not invocation.arguments["series"]:
        monitors = ", ".join(invocation.net.monitors) or "none"
        raise InvalidEvidence(f"give readings with --series VARIABLE=FILE; monitors: {monitors}")
    verdicts = invocation.call_function()
    if json:
        print_json({name: verdict.to_dict() for name, verdict in verdicts.items()})
    else:
        print_stdout("\n".join(map(str, verdicts.values())))


def present_strategy(
    invocation: Invocation,
    output: Annotated[str | None, Option("--output", "-o", help="Also write the network under the policy.")] = None,
    json: Json = False,
) -> None:
    check_not_input(output, invocation.raw_values["network"], "its decisions")
    strategy = invocation.call_function()
    if output:
        bw.save(strategy.network, output)
    print_result(strategy, json)


def present_sensitivity(
    invocation: Invocation,
    reach: Annotated[float | None, Option(help="Give the single changes that bring the posterior here.")] = None,
    max_count: MaxCount = None,
    json: Json = False,
) -> None:
    result = invocation.call_function()
    print_result(result if reach is None else result.reach(reach), json, max_count)


PRESENTERS: dict[str, Presenter] = {
    "query": present_query,
    "explain": present_explanation,
    "describe": present_description,
    "detect_anomalies": present_anomalies,
    "decide": present_strategy,
    "sensitivity": present_sensitivity,
}
