"""The demo command: it stores a network on a local service, and queries it with evidence and a time series."""

lazy import numpy as np

import bayeswatch as bw
from bayeswatch.cli.output import print_stdout
from bayeswatch.formatting import format_percent, join_words

_EVIDENCE = {
    "age": 68,
    "bmi": 31.5,
    "smoking": "former",
    "vaccination": "lapsed",
    "sick_contact": "yes",
    "mask": "sometimes",
    "cough": "yes",
    "fever": 37.4,
    "breathlessness": "no",
}
_RISK_TARGETS = ["covid", "severe_covid"]
_WEEK_COUNT = 3


def run_demo() -> None:
    """Start the service, store a COVID risk network, and query it for a person who wears a watch."""
    net, series = bw.example("covid"), {"heart_rate": _simulate_heart_rate()}
    with bw.Server(warm=False) as server, bw.Client(server.address) as client:
        network_id = client.store(net)
        print_stdout(f"Started the service on {server.address} and stored a network of {len(net.variables)} variables.")
        print_stdout("Its figures are illustrative, and the person is made up.\n")
        print_stdout(f"The answers: {join_words([f'{name} is {value}' for name, value in _EVIDENCE.items()])}.")
        probability_without_series = client.query(network_id, "covid", _EVIDENCE)["covid"]["infected"]
        print_stdout(f"On these alone, the chance of COVID is {format_percent(probability_without_series)}.\n")

        answer = client.query(network_id, ["covid", "advice"], _EVIDENCE, series=series)
        sentence = answer.anomalies["heart_rate"].sentence
        print_stdout(f"The watch sends {_WEEK_COUNT} weeks of hourly heart rate. {sentence}")
        print_stdout(f"With that, the chance of COVID is {format_percent(answer['covid']['infected'])}.\n")

        findings = [*_EVIDENCE, *series]
        explanation = client.explain_why_bad(network_id, _RISK_TARGETS, _EVIDENCE, series=series, include_list=findings)
        for target in _RISK_TARGETS:
            print_stdout("\n  ".join(explanation.format_sentences(target, most=4)) + "\n")
        advice = answer["advice"].most_probable
        print_stdout(f"The most likely advice is {advice} ({format_percent(answer['advice'][advice])}).")
        client.end(network_id)


def _simulate_heart_rate() -> bw.Readings:
    """Return a noisy daily cycle, which rises over the last day and ends at the current hour."""
    hours = np.arange(_WEEK_COUNT * 7 * 24)
    rhythm = 68 - 7 * np.cos(2 * np.pi * (hours - 4) / 24) + np.random.default_rng(7).normal(0, 2, len(hours))
    illness = 22 * np.clip((hours - hours[-20]) / 8, 0, 1)
    times = np.datetime64("now", "h") + (hours - hours[-1]) * np.timedelta64(1, "h")
    return bw.Readings(np.round(rhythm + illness), times)
