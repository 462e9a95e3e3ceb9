"""Requests on the covid network, for the topics that measure the service."""

import gzip

import numpy as np

import bayeswatch as bw
from benchmarks.harness import get_corpus_directory

TARGETS = ["covid_risk", "covid_severity", "emergency_treatment", "social_distancing", "covid_risk_binary"]
MONITORED_VARIABLE = "heart_rate_anomaly"


def read_network_message(name):
    return gzip.decompress((get_corpus_directory() / f"health/{name}.pb.gz").read_bytes())


def generate_cases(net, rng, count):
    """Yield `count` new cases, each with 15 findings and two weeks of hourly heart rate."""
    root_variables = [name for name in net.variables if not net.parents(name) and name not in net.monitors]
    records = bw.sample(net, count, seed=int(rng.integers(2**31))).to_dict("records")
    for record in records:
        pulse = 70 + 8 * np.sin(np.arange(336) * np.pi / 12) + rng.normal(0, 3, 336)
        yield {name: record[name] for name in rng.choice(root_variables, 15, replace=False).tolist()}, pulse.round(1)


def build_numbered_query(net, evidence, pulse=None):
    get_index = net.variables.index
    query = {
        "evidence": [
            {"var_num": get_index(name), "response": net.states(name).index(state)} for name, state in evidence.items()
        ],
        "outvars": [{"var_num": get_index(target)} for target in TARGETS],
    }
    if pulse is not None:
        timevals = [{"val": value, "interval": 3600} for value in pulse.tolist()]
        query |= {
            "explainvars": query["outvars"][:3],
            "timeseries": [{"var_num": get_index(MONITORED_VARIABLE), "timevals": timevals}],
        }
    return query


def build_named_request(evidence, pulse=None):
    if pulse is None:
        return {"targets": TARGETS, "evidence": evidence}
    series = {"values": pulse.tolist(), "times": list(range(0, 3600 * len(pulse), 3600))}
    return {"targets": TARGETS[:3], "evidence": evidence, "series": {MONITORED_VARIABLE: series}}
