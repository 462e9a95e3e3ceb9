"""A SQLite store that release 0.1.0 wrote, and the posteriors that it served. Neither fixture may be regenerated."""

import json
import shutil
from pathlib import Path

import pytest
from service.legacy_client import LegacyClient, build_query_message, to_probability_dict
from service.server_process import fetch, read_metric

import bayeswatch as bw

NETWORKS = json.loads(Path(__file__).with_name("store_version_1.json").read_text())


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    store = tmp_path_factory.mktemp("released") / "nets.db"
    shutil.copyfile(Path(__file__).with_name("store_version_1.sqlite"), store)
    with bw.Server(store=store, http_port=0, warm=False) as server:
        yield server


def to_approx_dict(mapping):
    return {name: pytest.approx(values, abs=1e-9) for name, values in mapping.items()}


def test_every_network_is_present(server):
    assert read_metric(server.url, "bayeswatch_stored_networks") == len(NETWORKS)


@pytest.mark.parametrize("network", NETWORKS, ids=lambda network: network["name"])
def test_a_network_keeps_its_id_and_posteriors(server, network):
    for expected in network["by_name"]:
        response = fetch("POST", f"{server.url}/v1/networks/{network['id']}/query", json=expected["question"])
        assert response.status == 200, response.data
        body = response.json()
        moments = {name: [posterior["mean"], posterior["sd"]] for name, posterior in body["continuous"].items()}
        assert body["posteriors"] == to_approx_dict(expected["posteriors"])
        assert moments == to_approx_dict(expected["moments"])
    with LegacyClient(server.address) as client:
        for expected in network["by_number"]:
            posteriors = to_probability_dict(
                client.ask_net(network["id"], build_query_message(**expected["query"])).varAnswers
            )
            assert [list(posterior.values()) for posterior in posteriors.values()] == [
                pytest.approx(probabilities, abs=1e-7) for probabilities in expected["posteriors"]
            ]
