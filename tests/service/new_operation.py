"""Adds an operation as CONTRIBUTING.md describes, and calls it on every interface. It runs in a process of its own."""

import inspect
import json
import math
from collections.abc import Iterable
from dataclasses import dataclass

import urllib3
from typer.testing import CliRunner

import bayeswatch as bw
from bayeswatch.inference.evidence import Evidence
from bayeswatch.inference.plain_data import PlainResult
from bayeswatch.operations.operation import Operation
from bayeswatch.operations.table import OPERATIONS


@dataclass(frozen=True, repr=False)
class Entropies(PlainResult):
    values: dict[str, float]

    _columns = ("variable", "entropy")

    def _get_rows(self):
        return list(self.values.items())


def compute_entropies(
    net: bw.Network, targets: str | Iterable[str], evidence: Evidence | None = None, *, base: float = 2
) -> Entropies:
    """Compute the entropy of each target's posterior.

    Args:
        net: The network.
        targets: Discrete variables.
        evidence: The findings.
        base: The base of
            the logarithm.
    """
    answer = bw.query(net, targets, evidence)
    return Entropies({name: -sum(p * math.log(p, base) for p in answer[name].values() if p) for name in answer})


bw.compute_entropies = compute_entropies
OPERATIONS["compute_entropies"] = Operation("compute_entropies", "Give entropies.", {"asia": {"targets": ["lung"]}})


def check_interfaces():
    from bayeswatch.cli import app

    net = bw.example("asia")
    expected = bw.compute_entropies(net, "lung", {"smoke": "yes"}, base=10)
    line = "compute-entropies example:asia lung -e smoke=yes --base 10"
    assert CliRunner().invoke(app, line).stdout == f"{expected}\n"
    assert json.loads(CliRunner().invoke(app, f"{line} --json").stdout) == {"values": expected.values}
    assert "The base of the logarithm." in CliRunner().invoke(app, "compute-entropies --help").stdout
    assert list(inspect.signature(bw.Client.compute_entropies).parameters)[:3] == ["self", "network_id", "targets"]
    with bw.Server(http_port=0, warm=False) as server:
        for address in (server.address, server.url):
            with bw.Client(address) as client:
                assert client.compute_entropies(server.add(net), "lung", {"smoke": "yes"}, base=10) == expected
        schema = urllib3.request("GET", f"{server.url}/openapi.json", timeout=300).json()
    models = schema["components"]["schemas"]
    assert "/v1/networks/{id}/compute_entropies" in schema["paths"]
    assert models["ComputeEntropiesRequest"]["properties"]["base"]["description"] == "The base of the logarithm."
    assert list(models["Entropies"]["properties"]) == ["values"]


if __name__ == "__main__":
    check_interfaces()
