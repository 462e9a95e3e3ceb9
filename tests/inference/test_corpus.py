import json
import math

import pytest
from oracle import get_probabilities

import bayeswatch as bw


@pytest.mark.parametrize("name", ["covid", "longevity"])
def test_the_health_networks_posteriors(corpus, name):
    net = bw.load(corpus / f"health/{name}.pb.gz")
    queries = json.loads((corpus / f"health/{name}.posteriors.json").read_text())
    assert len(queries) == 50
    for query in queries:
        targets = list(query["posteriors"])
        assert bw.plan(net, targets, query["evidence"]).memory <= 2**31
        answer = bw.query(net, targets, query["evidence"])
        for target, expected in query["posteriors"].items():
            assert get_probabilities(answer[target]) == pytest.approx(expected, abs=1e-6)


def test_the_standard_networks_obey_the_chain_rule(corpus):
    paths = sorted((corpus / "networks").glob("*.bif.gz"))
    assert len(paths) == 24
    for path in paths:
        net = bw.load(path)
        case = bw.sample(net, 1, seed=0)
        row = case.iloc[0].to_dict()
        evidence = {name: row[name] for name in net.variables[::5]}
        answer = bw.query(net, None, evidence)
        for name in net.variables[1 :: len(net.variables) // 3]:
            further = bw.query(net, name, evidence | {name: row[name]})
            assert answer[name][row[name]] == pytest.approx(math.exp(further.log_evidence - answer.log_evidence))
        assert bw.log_likelihood(net, case)[0] == pytest.approx(bw.query(net, None, row).log_evidence)
