"""The corpus's networks, their conversion to pyAgrum, and random evidence on them."""

import numpy as np
import pyagrum as gum

import bayeswatch as bw
from benchmarks.harness import get_corpus_directory

gum.setNumberOfThreads(bw.limits.THREADS)

COVID_TARGETS = ["covid_risk", "covid_severity", "emergency_treatment", "social_distancing", "covid_risk_binary"]
STANDARD_NETWORKS = (
    *("cancer", "earthquake", "survey", "asia", "sachs", "child", "insurance", "water", "mildew", "alarm", "barley"),
    *("hailfinder", "hepar2", "win95pts", "pathfinder", "munin1", "andes", "diabetes", "pigs", "link"),
    *("munin2", "munin3", "munin4", "munin"),
)


def load_corpus_network(name: str) -> bw.Network:
    path = f"networks/{name}.bif.gz" if name in STANDARD_NETWORKS else f"health/{name}.pb.gz"
    return bw.load(get_corpus_directory() / path)


def to_pyagrum(net: bw.Network) -> gum.BayesNet:
    """Convert `net` with its exact CPTs. pyAgrum's own BIF reader would round them to 32 bits."""
    peer_net = gum.BayesNet()
    for name in net.variables:
        peer_net.add(gum.LabelizedVariable(name, "", list(net.states(name))))
    for name in net.variables:
        for parent in reversed(net.parents(name)):
            peer_net.addArc(parent, name)
        peer_net.cpt(name).fillWith(net.table(name).ravel().tolist())
    return peer_net


def sample_evidence(net: bw.Network, observed: list[list[str]]) -> list[dict[str, str]]:
    """Return, for each list of variables in `observed`, their states in a new sample from `net`."""
    cases = bw.sample(net, len(observed)).to_dict("records")
    return [{name: case[name] for name in names} for names, case in zip(observed, cases, strict=True)]


def sample_names(names: list[str] | tuple[str, ...], count: int) -> list[str]:
    return [names[index] for index in np.random.default_rng().permutation(len(names))[:count]]


def sample_covid_evidence(covid: bw.Network, count: int) -> list[dict[str, str]]:
    """Return `count` sets of 15 findings, as in the corpus: alternately on root variables and on any non-target."""
    candidates = [name for name in covid.variables if name not in COVID_TARGETS]
    pools = [[name for name in candidates if not covid.parents(name)], candidates]
    return sample_evidence(covid, [sample_names(pools[index % 2], 15) for index in range(count)])
