"""Presenters for the operations that read or write a table. Where the library can, they stream it in batches."""

from pathlib import Path
from typing import Annotated, Any

from typer import Context, Option
lazy import pandas as pd

import bayeswatch as bw
from bayeswatch.cli.command_builder import Invocation, Presenter
from bayeswatch.cli.evidence_parsing import parse_assignments
from bayeswatch.cli.options import Every, Json, MaxCount, Scheduler, TableOutput, TimeFormat, connect_to_scheduler
from bayeswatch.cli.output import check_not_input, check_output, print_json, print_result, write_table
from bayeswatch.errors import InvalidEvidence


def present_predictions(
    invocation: Invocation, context: Context, output: TableOutput = None, scheduler: Scheduler = None
) -> None:
    check_output(output, invocation.arguments["data"])
    net, executor = invocation.net, connect_to_scheduler(context, scheduler)
    write_table(bw.predict_batches(net, executor=executor, **invocation.arguments), output)


def present_imputations(invocation: Invocation, output: TableOutput = None) -> None:
    check_output(output, invocation.arguments["data"])
    write_table(bw.impute_batches(invocation.net, **invocation.arguments), output)


def present_log_likelihoods(invocation: Invocation, output: TableOutput = None) -> None:
    check_output(output, invocation.arguments["data"])
    write_table([pd.DataFrame({"log_likelihood": invocation.call_function()})], output)


def present_samples(
    invocation: Invocation,
    n: Annotated[int, Option("--rows", "-n", min=0, help="The number of cases.")] = 1000,
    steps: Annotated[int | None, Option(min=1, help="For a dynamic network: the length of each sequence.")] = None,
    output: TableOutput = None,
) -> None:
    net, raw_values = invocation.net, invocation.raw_values
    if steps is not None:
        if raw_values["evidence"] or raw_values["do"] or raw_values["series"]:
            raise InvalidEvidence("sequences are sampled without evidence or --do; omit those, or unroll first")
        write_table([bw.sample_sequences(net, steps, n, seed=raw_values["seed"])], output)
        return
    for path in parse_assignments(net, raw_values["series"]).values():
        check_not_input(output, path, "its readings")
    write_table(bw.sample_batches(net, n, **invocation.arguments), output)


def present_tracking(
    invocation: Invocation,
    most_probable: Annotated[bool, Option("--most-probable", help="Give the Viterbi sequence of states.")] = False,
    likelihood: Annotated[bool, Option("--likelihood", help="Give each step's log-likelihood.")] = False,
    ahead: Annotated[int, Option(min=0, help="The number of steps to forecast after the last row.")] = 0,
    samples: Annotated[int | None, Option(min=1, help="The number of particles, with --method sampling.")] = None,
    every: Every = None,
    time_format: TimeFormat = None,
    output: TableOutput = None,
    json: Json = False,
) -> None:
    arguments: dict[str, Any] = {**invocation.arguments, "samples": samples, "every": every, "time_format": time_format}
    check_output(output, arguments["data"])
    targets, smooth = arguments.pop("targets"), arguments.pop("smooth")
    if most_probable + likelihood + (smooth or ahead != 0) > 1 or (likelihood and targets):
        raise InvalidEvidence("--most-probable and --likelihood each stand alone; --smooth and --ahead may go together")
    if likelihood:
        frame = pd.DataFrame({"log_likelihood": bw.sequence_log_likelihood(invocation.net, by_step=True, **arguments)})
    elif most_probable:
        frame = bw.most_probable_sequence(invocation.net, targets=targets, **arguments)
    else:
        frame = invocation.call_function(ahead=ahead, **arguments)
    if output or not json:
        write_table([frame], output)
    if json:
        print_json({"output": str(output)} if output else frame.replace({float("-inf"): None}).to_dict("list"))


def present_outliers(
    invocation: Invocation,
    output: Annotated[Path | None, Option("--output", "-o", help="Also write every row's scores to a file.")] = None,
    max_count: MaxCount = None,
    json: Json = False,
) -> None:
    check_output(output, invocation.arguments["data"])
    result = invocation.call_function()
    if output:
        write_table([result.to_frame()], output)
    print_result(result, json, max_count)


PRESENTERS: dict[str, Presenter] = {
    "predict": present_predictions,
    "impute": present_imputations,
    "log_likelihood": present_log_likelihoods,
    "sample": present_samples,
    "track": present_tracking,
    "outliers": present_outliers,
}
