"""The commands, from input files to output. Only `serve` and `view` include the start-up of a process."""

import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd

import bayeswatch as bw
from bayeswatch import cli
from benchmarks.sweep_cases import register_case
from benchmarks.sweep_inputs import (
    create_temporary_path,
    generate_evidence,
    generate_network,
    generate_rules,
    sample_rows,
)


def prepare_command(*arguments):
    return lambda: cli.app([*map(str, arguments)], standalone_mode=False)


def prepare_server_start(*arguments):
    def run():
        command = [sys.executable, "-m", "bayeswatch", *map(str, arguments), "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            assert process.stdout.readline()
            process.terminate()

    return run


def save_network(net, extension="json"):
    bw.save(net, path := create_temporary_path(extension))
    return path


@cache
def write_cases(row_count, continuous=0.0, missing_fraction=0.1):
    sample_rows(generate_network(20, continuous), row_count, missing_fraction).to_csv(
        path := create_temporary_path("csv"), index=False
    )
    return path


def format_evidence_options(net):
    return [argument for name, value in generate_evidence(net).items() for argument in ("-e", f"{name}={value}")]


def register_by_variables(name, *arguments, observed=True, sizes=(20, 200)):
    @register_case(f"bayeswatch {name}", "variables", *sizes)
    def _(size):
        net = generate_network(size)
        return prepare_command(name, save_network(net), *arguments, *(format_evidence_options(net) if observed else ()))


def register_by_rows(name, *arguments, output="csv"):
    for kind, continuous in (("discrete", 0.0), ("mixed", 0.3)):

        @register_case(f"bayeswatch {name}, {kind}", "rows", 500, 20_000)
        def _(size, continuous=continuous):
            return prepare_command(
                name,
                save_network(generate_network(20, continuous)),
                write_cases(size, continuous),
                *arguments,
                "-o",
                create_temporary_path(output),
            )


for name in ("check", "describe", "audit", "influence"):
    register_by_variables(name, observed=False)
register_by_variables("convert", create_temporary_path("xdsl"), observed=False)
for name in ("query", "plan", "most-probable", "conflict"):
    register_by_variables(name)
register_by_variables("joint", "v0", "v2")
for name in ("explain", "information", "sensitivity", "distinguish"):
    register_by_variables(name, "v0")
register_by_variables("effect", "v0", "v8", observed=False)
register_by_variables("counterfactual", "v8", "--do", "v0=s0")
register_by_variables("draw", "-o", create_temporary_path("svg"), sizes=(20,))
register_by_rows("predict", "-t", "v0")
register_by_rows("impute")
register_by_rows("log-likelihood")
register_by_rows("outliers")
register_by_rows("fit", "--expert-weight", 0, output="json")


@register_case("bayeswatch sample", "rows", 500, 50_000)
def _(size):
    return prepare_command(
        "sample", save_network(generate_network(20, 0.3)), "-n", size, "-o", create_temporary_path("csv")
    )


@register_case("bayeswatch learn", "rows", 500, 20_000)
def _(size):
    return prepare_command("learn", write_cases(size, missing_fraction=0), "-o", create_temporary_path("json"))


@register_case("bayeswatch decide", "variables", 20, 200)
def _(size):
    act = {"act": bw.decision(["go", "stay"], sees=["v2"]), "gain": bw.utility(["act", "v8"], [[3, 0, 1], [1, 2, 1]])}
    return prepare_command("decide", save_network(bw.build(generate_rules(size) | act)))


@register_case("bayeswatch detect", "readings", 500, 50_000)
def _(size):
    monitor = bw.Monitor([bw.detectors.InterQuartileRange(), bw.detectors.LevelShift(window=12)])
    net = bw.build({"pulse": bw.prior({"anomalous": 0.1, "normal": 0.9})}, {"pulse": monitor})
    times = pd.date_range("2026-01-01", periods=size, freq="min")
    pulse = np.random.default_rng(0).normal(70, 5, size).round()
    pd.DataFrame({"time": times, "pulse": pulse}).to_csv(path := create_temporary_path("csv"), index=False)
    return prepare_command("detect", save_network(net), "-s", f"pulse={path}")


@register_case("bayeswatch track", "steps", 500, 20_000)
def _(size):
    states = ["calm", "ill"]
    pulse = {"pulse": bw.conditional_normal(["state"], {"calm": bw.normal(65, 5), "ill": bw.normal(85, 9)})}
    step = {"state": bw.table(states, ["state[t-1]"], [[0.95, 0.05], [0.2, 0.8]])}
    dbn = bw.dynamic({"state": bw.prior({"calm": 0.9, "ill": 0.1})}, step | pulse)
    bw.sample_sequences(dbn, size, seed=0)[["pulse"]].to_csv(path := create_temporary_path("csv"), index=False)
    return prepare_command("track", save_network(dbn), path, "--smooth", "-o", create_temporary_path("csv"))


@register_case("bayeswatch view", "variables", 100)
def _(size):
    return prepare_server_start("view", save_network(generate_network(size)), "--no-browser")


@register_case("bayeswatch serve", "stored", 30)
def _(size):
    with bw.Server(store=str(store := create_temporary_path("db")), warm=False) as server:
        for _ in range(size):
            server.add(generate_network(20))
    return prepare_server_start("serve", "--store", store, "--no-warm")
