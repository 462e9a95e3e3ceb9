"""A family of distribution and a file format are each added by one registration."""

import json
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
from networks import YES_NO, build_sprinkler

import bayeswatch as bw
from bayeswatch.formats.capabilities import count_optional_features
from bayeswatch.formats.storage import FORMATS, parse, serialise
from bayeswatch.model.distributions import FAMILIES
from bayeswatch.model.distributions.base import Factor
from bayeswatch.model.distributions.discrete import DiscreteCPD
from bayeswatch.rules.custom import DistributionRule


@dataclass(frozen=True, eq=False)
class LogitCPD(DiscreteCPD):
    family = "test_logit"
    log_odds: np.ndarray

    @property
    def factors(self):
        probabilities = 1 / (1 + np.exp(-self.log_odds))
        return (Factor.from_table(np.stack([probabilities, 1 - probabilities], axis=-1)),)


def build_logit_rule(parents, log_odds):
    return DistributionRule(tuple(YES_NO), parents, LogitCPD(np.array(log_odds)))


def build_logit_network():
    return bw.build({"a": build_logit_rule((), 0.5), "b": build_logit_rule(("a",), [-1.25, np.inf])})


@pytest.fixture
def registered_family():
    FAMILIES.append(LogitCPD)
    yield
    FAMILIES.remove(LogitCPD)


@pytest.mark.usefixtures("registered_family")
class TestRegisteredFamily:
    @pytest.mark.parametrize("format", ["yaml", "json"])
    def test_survives_a_native_round_trip(self, format):
        content = serialise(net := build_logit_network(), format)
        loaded = parse(content, format)
        assert loaded == net
        assert loaded.node("b").distribution.log_odds.tolist() == [-1.25, np.inf]
        assert serialise(loaded, format) == content

    @pytest.mark.parametrize("format", ["yaml", "json"])
    def test_survives_in_a_dynamic_network(self, format):
        net = bw.dynamic({"a": build_logit_rule((), 0.5)}, {"a": build_logit_rule(("a[t-1]",), [2.0, -2.0])})
        loaded = parse(serialise(net, format), format)
        assert isinstance(loaded.node("a").distribution, LogitCPD)
        assert bw.unroll(loaded, 3) == bw.unroll(net, 3)

    def test_is_keyed_by_its_name(self):
        entry = json.loads(serialise(build_logit_network(), "json"))["variables"]["b"]
        assert entry == {"states": ["yes", "no"], "parents": ["a"], "test_logit": {"log_odds": [-1.25, "inf"]}}

    @pytest.mark.parametrize("format", ["net", "xdsl", "bif", "xml", "uai", "pb"])
    def test_is_exported_as_a_cpt(self, format):
        loaded = parse(serialise(net := build_logit_network(), format), format)
        np.testing.assert_allclose(loaded.table("b"), net.table("b"), rtol=1e-6)
        assert (count_optional_features(net) - count_optional_features(loaded))["the rules behind the tables"] == 2

    @pytest.mark.parametrize(
        ("entry", "message"),
        [
            ("test_logit: {log_odds: high}", r"test_logit\.log_odds must be a number"),
            ("test_logit: {odds: 1}", "test_logit has invalid parameters: .*'odds'"),
            ("test_logit: {}", "test_logit has invalid parameters: .*'log_odds'"),
            ("test_logit: [1]", "test_logit must be a mapping"),
            ("test_logti: {log_odds: 1}", "did you mean 'test_logit'"),
        ],
    )
    def test_schema_violations_give_the_line(self, entry, message):
        with pytest.raises(bw.FormatError, match=f"line 3: variables.a.*{message}"):
            parse(f"bayeswatch: 2\nvariables:\n  a: {{states: [yes, no], {entry}}}".encode(), "yaml")


def test_an_unregistered_family_is_rejected_by_name():
    with pytest.raises(bw.FormatError, match="no schema for the LogitCPD of 'a'"):
        serialise(build_logit_network(), "json")


def test_a_format_is_one_entry(monkeypatch, tmp_path):
    bif = FORMATS["bif"]()
    reversed_bif = SimpleNamespace(
        read_network=lambda content, errors: bif.read_network(content[::-1], errors),
        write_network=lambda net: bif.write_network(net)[::-1],
    )
    monkeypatch.setitem(FORMATS, "fib", lambda: reversed_bif)
    bw.save(build_sprinkler(), tmp_path / "net.fib.gz")
    assert bw.load(tmp_path / "net.fib.gz") == build_sprinkler()
