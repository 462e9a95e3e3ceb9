"""The commands that learn from a table of cases: `fit` for parameters, and `learn` for structure too."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

import bayeswatch as bw
from bayeswatch.cli import options
from bayeswatch.cli.evidence_parsing import list_splits
from bayeswatch.cli.options import Repeated, connect_to_scheduler, load_network
from bayeswatch.cli.output import (
    check_network_output,
    check_not_input,
    check_rewritable,
    print_json,
    print_stderr,
    print_stdout,
)
from bayeswatch.errors import InvalidEvidence, format_names
from bayeswatch.formatting import format_number, format_table
lazy from bayeswatch.learning.datasets.dataset import BaseDataset
lazy from bayeswatch.learning.dynamic import parse_dynamic_graph
lazy from bayeswatch.learning.learn import NetworkLearner
lazy from bayeswatch.learning.search.runner import StructureSearch

_EXPERT_WEIGHT_HELP = "The equivalent sample size of each CPT row; 0 ignores the CPTs. Default: the saved counts."
_ALGORITHM_HELP = "auto, hc, tabu, order, pc, hiton, mmhc, chow-liu, naive or tan."


@options.expand_option_groups
def fit_network(
    context: Context,
    network: Annotated[str, Argument(help="A network file, example:NAME, or a graph such as '[A][B|A]'.")],
    data: options.DataArgument,
    output: Annotated[Path, Option("--output", "-o", help="The network file to write. YAML and JSON keep counts.")],
    prior: options.Prior = None,
    expert_weight: Annotated[float | None, Option(min=0, help=_EXPERT_WEIGHT_HELP)] = None,
    fixed: Annotated[Repeated, Option(metavar="VARIABLE", help="Keep its CPD.")] = None,
    latent: Annotated[Repeated, Option(metavar="VARIABLE=N", help="Never observed: N states, or =continuous.")] = None,
    restarts: Annotated[int | None, Option(min=0, help="Further runs of EM, from random parameters.")] = None,
    max_iterations: Annotated[int, Option(min=1, help="The iteration limit of a run of EM.")] = 1000,
    unknown: options.Unknown = "raise",
    *,
    dataset_options: options.DatasetOptions,
    text_format: options.TextFormatOptions,
    scheduler: options.Scheduler = None,
    seed: options.Seed = None,
    repair: options.Repair = False,
    json: options.Json = False,
) -> None:
    """Fit a network's parameters to cases, which may have missing values. --missing '' makes NA a state."""
    check_network_output(output, data)
    check_rewritable(output, network)
    is_graph = network.lstrip().startswith("[") and network.rstrip().endswith("]")
    model: Any = parse_dynamic_graph(network) if is_graph else load_network(network, repair)
    net = bw.fit(
        model,
        data,
        prior=prior,
        expert_weight=expert_weight,
        fixed=fixed or (),
        latent=dict(map(_parse_latent, latent or ())),
        restarts=restarts,
        max_iterations=max_iterations,
        unknown=unknown,
        seed=seed,
        executor=connect_to_scheduler(context, scheduler),
        **text_format._asdict(),
        **dataset_options.to_arguments(),
    )
    if not is_graph and (replaced := _find_rule_variables(model) - _find_rule_variables(net)):
        check_not_input(output, network, f"the rules of {format_names(sorted(replaced))}")
    bw.save(net, output)
    if json:
        print_json({"output": str(output), "convergence": net.convergence and asdict(net.convergence)})
    else:
        print_stdout(f"Wrote {output}." + (f" {net.convergence}." if net.convergence else ""))


def _find_rule_variables(net: Any) -> set[str]:
    """Return the variables that are defined by a rule, such as published statistics, rather than by a plain CPT."""
    return {name for name, node in getattr(net, "template", net).nodes.items() if node.rule is not None}


def _parse_latent(text: str) -> tuple[str, int | str]:
    name, _, count = map(str.strip, text.rpartition("="))
    if not (name and (count.isdecimal() or count == "continuous")):
        expected = "a variable and its number of states, as in class=3, or factor=continuous"
        raise InvalidEvidence(f"--latent {text} must be {expected}")
    return name, int(count) if count.isdecimal() else count


@options.expand_option_groups
def learn_network(
    context: Context,
    data: options.DataArgument,
    output: Annotated[Path | None, Option("--output", "-o", help="The network file to write.")] = None,
    algorithm: Annotated[str, Option("--algorithm", "-a", help=_ALGORITHM_HELP)] = "auto",
    score: Annotated[str | None, Option(help="ebic (default), bic, aic, loglik, bge, bdeu or k2.")] = None,
    test: Annotated[str | None, Option(help="mi-adf (default with discrete columns), mi, x2, cor or zf.")] = None,
    alpha: Annotated[float, Option(help="The significance level of the tests.")] = 0.05,
    require: Annotated[Repeated, Option(metavar="PARENT:CHILD", help="A required arc.")] = None,
    forbid: Annotated[Repeated, Option(metavar="PARENT:CHILD", help="A forbidden arc.")] = None,
    tier: Annotated[Repeated, Option(metavar="A,B", help="Repeat, earliest first. No arc leads back.")] = None,
    max_parents: Annotated[int | None, Option(help="The maximum in-degree.")] = None,
    max_given: Annotated[int | None, Option(help="The maximum size of a conditioning set.")] = None,
    target: Annotated[str | None, Option(metavar="COLUMN", help="What naive and tan classify.")] = None,
    bootstrap: Annotated[int | None, Option(metavar="N", min=1, help="Average the graphs of N samples.")] = None,
    prior: options.Prior = None,
    lags: Annotated[int | None, Option(min=1, help="Rows are time steps; this is the maximum lag.")] = None,
    *,
    dataset_options: options.DatasetOptions,
    text_format: options.TextFormatOptions,
    scheduler: options.Scheduler = None,
    seed: options.Seed = None,
    as_json: options.Json = False,
) -> None:
    """Learn a network's arcs and parameters from cases. --missing '' makes NA a state."""
    if output:
        check_network_output(output, data)
    read_options = dataset_options.to_arguments() | text_format._asdict()
    if lags or read_options.keys() & {"sequence", "every", "time_format"}:
        if bootstrap:
            raise InvalidEvidence("--bootstrap needs independent rows, and time steps are not; omit it")
        if scheduler is not None:
            raise InvalidEvidence("dynamic networks are learnt on one machine; omit --scheduler")
        lags = lags or 1
    executor = connect_to_scheduler(context, scheduler)
    learner = NetworkLearner(data, executor, lags, **read_options)
    dataset = learner.dataset
    settings: dict[str, Any] = {"score": score, "test": test, "alpha": alpha, "target": target, "seed": seed}
    settings |= {"max_parents": max_parents, "max_given": max_given}
    settings["require"] = [_parse_arc(text, dataset) for text in require or ()]
    settings["forbid"] = [_parse_arc(text, dataset) for text in forbid or ()]
    settings["tiers"] = [[text] if text in dataset.names else [*map(str.strip, text.split(","))] for text in tier or ()]
    strengths = None
    if bootstrap:
        strengths = bw.bootstrap(dataset, algorithm, replicates=bootstrap, executor=executor, **settings)
    graph = strengths.average() if strengths else learner.learn_graph(StructureSearch(algorithm, **settings))
    if output:
        bw.save(learner.fit_network(graph, prior, seed), output)
        print_stderr(f"Wrote {output}.")
    _print_graph(graph, strengths, dataset, as_json)


def _print_graph(graph: bw.Graph, strengths: bw.ArcStrengths | None, dataset: BaseDataset, as_json: bool) -> None:
    compelled_arcs = set(graph.equivalence_class().arcs)
    arcs: list[dict[str, Any]] = [
        (strengths[arc]._asdict() if strengths else {"parent": arc[0], "child": arc[1]})
        | {"reversible": arc not in compelled_arcs}
        for arc in sorted(graph.arcs)
    ]
    if as_json:
        states = {variable.name: variable.states for variable in dataset.all_variables}
        threshold = {"threshold": strengths.threshold} if strengths else {}
        print_json({"cases": dataset.total_weight, "variables": states, "arcs": arcs} | threshold)
        return
    if arcs:
        rows = [[*(arc | {"reversible": "yes" if arc["reversible"] else "no"}).values()] for arc in arcs]
        print_stdout(format_table(list(arcs[0]), rows))
    print_stdout(f"Arcs: {len(arcs):,}. Variables: {len(graph.nodes):,}. Cases: {format_number(dataset.total_weight)}.")


def _parse_arc(text: str, dataset: BaseDataset) -> tuple[str, str]:
    if not (splits := list_splits(":", text)):
        raise InvalidEvidence(f"{text!r} must be a parent, then a colon, then its child")
    return next((split for split in splits if set(split) <= set(dataset.names)), splits[0])
