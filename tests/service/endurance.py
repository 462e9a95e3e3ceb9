"""Endurance workloads. The tests run short versions, and `python -m benchmarks service_endurance` the full ones."""

import random
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import grpc
import numpy as np
import urllib3

import bayeswatch as bw
from bayeswatch.formats import storage
from bayeswatch.formats.wire.messages import SERVICE_NAME, Answer, QueryId, UndecodedNetworkQuery

from .server_process import LONG_TIMEOUT_COMMAND, ServerProcess, wait_until

CLIENT_COUNT = 8


def build_coin_network(probability):
    """Return a one-variable network that is identified by its P(heads), `probability`."""
    return bw.build({"coin": bw.prior({"heads": probability, "tails": 1 - probability})})


def query_heads_probability(client, network_id):
    """Return P(heads), or None if the server has no network with `network_id`."""
    try:
        return client.query(network_id)["coin"]["heads"]
    except bw.ServiceError as error:
        if "there is no network" not in str(error):
            raise
        return None


@dataclass
class AcknowledgementLog:
    """The writes that the server acknowledged. A network with an unacknowledged removal is in neither collection."""

    stored: dict = field(default_factory=dict)
    removed: set = field(default_factory=set)
    client_errors: list = field(default_factory=list)

    def store_and_remove(self, address, seed):
        """Store and remove networks at random until a call fails."""
        rng, network_ids = random.Random(seed), []
        with bw.Client(address) as client:
            try:
                while True:
                    if network_ids and rng.random() < 0.45:
                        network_id = network_ids.pop(rng.randrange(len(network_ids)))
                        del self.stored[network_id]
                        client.end(network_id)
                        self.removed.add(network_id)
                    else:
                        network_ids.append(client.store(build_coin_network(probability := rng.random())))
                        self.stored[network_ids[-1]] = probability
            except bw.ServiceError as error:
                self.client_errors.append(str(error))

    def find_discrepancies(self, address):
        """Return the ids of stored networks that are missing or changed, and of removed networks that exist."""
        with bw.Client(address) as client:
            actual = {key: query_heads_probability(client, key) for key in (*self.stored, *self.removed)}
        lost = [key for key, value in self.stored.items() if actual[key] is None or abs(actual[key] - value) > 1e-12]
        return lost, [key for key in self.removed if actual[key] is not None]


def kill_repeatedly(directory, store, kill_count):
    """SIGKILL the server during concurrent writes. Return the `AcknowledgementLog` and its discrepancies."""
    log = AcknowledgementLog()
    start_server = partial(ServerProcess, directory, store=store, command=LONG_TIMEOUT_COMMAND)
    for _ in range(kill_count):
        with ThreadPoolExecutor(CLIENT_COUNT) as executor, start_server() as server:
            min_removed = len(log.removed) + CLIENT_COUNT
            addresses = [server.address, server.url] * (CLIENT_COUNT // 2)
            futures = [executor.submit(log.store_and_remove, address, random.random()) for address in addresses]
            wait_until(lambda min_removed=min_removed: len(log.removed) >= min_removed or log.client_errors)
            time.sleep(random.uniform(0, 0.2))
            assert not log.client_errors
            server.stop(signal.SIGKILL)
        for future in futures:
            future.result()
        log.client_errors.clear()
    with start_server() as server:
        return log, *log.find_discrepancies(server.address)


class MixedWorkload:
    """A random mix of valid and invalid calls over gRPC and HTTP, with fresh evidence and new networks."""

    def __init__(self, server):
        self._url, self._http = server.url, urllib3.PoolManager(maxsize=CLIENT_COUNT, retries=False)
        self._channel = grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)])
        self._clients = bw.Client(server.address), bw.Client(server.url)
        self._net = bw.example("covid")
        self._network_id = self._clients[0].store(self._net)
        self._cases = bw.sample(self._net, 1000, seed=0)
        self._case_records = self._cases.to_dict("records")
        self._call_weights = {
            self._call_query: 35,
            self._call_legacy_query: 25,
            self._call_explain: 12,
            self._call_intervention: 8,
            self._send_invalid_request: 8,
            self._call_stateless: 4,
            self._call_describe: 3,
            self._call_predict: 2,
            self._call_store_and_end: 1,
        }

    def run_calls(self, call_count):
        """Make `call_count` calls from `CLIENT_COUNT` threads."""
        counter = count()

        def run_client(_):
            rng = random.Random()
            while next(counter) < call_count:
                (call,) = rng.choices(list(self._call_weights), list(self._call_weights.values()))
                call(rng, rng.choice(self._clients))

        with ThreadPoolExecutor(CLIENT_COUNT) as executor:
            list(executor.map(run_client, range(CLIENT_COUNT)))

    def fill_plan_cache(self):
        """Query random sets of interventions, each of which caches a plan of over 2,000 bytes."""
        rng = random.Random()
        for _ in range(bw.limits.PLAN_CACHE_BYTES // 2000):
            self._call_intervention(rng, self._clients[1])

    def close(self):
        for connection in (*self._clients, self._channel):
            connection.close()

    def _sample_evidence(self, rng):
        findings = [finding for finding in rng.choice(self._case_records).items() if finding[0] != "heart_rate"]
        return dict(rng.sample(findings, 8))

    def _call_query(self, rng, client):
        assert len(client.query(self._network_id, rng.sample(self._net.variables, 3), self._sample_evidence(rng))) == 3

    def _call_explain(self, rng, client):
        series = {"heart_rate": np.random.default_rng(rng.getrandbits(32)).normal(70, 5, rng.randrange(400))}
        with suppress(bw.ImpossibleEvidence):
            assert "covid" in client.explain(self._network_id, "covid", self._sample_evidence(rng), series=series)

    def _call_intervention(self, rng, client):
        assert client.query(self._network_id, "covid", do=self._sample_evidence(rng))["covid"]

    def _call_predict(self, rng, client):
        assert len(client.predict(self._network_id, self._cases.sample(20), "covid")) == 20

    def _call_describe(self, rng, client):
        assert client.describe(self._network_id, rng.choice(self._net.variables))

    def _call_legacy_query(self, rng, _):
        query = {"evidence": [{"var_num": rng.randrange(8), "response": 1}], "outvars": [{"var_num": 9}]}
        assert self._call_grpc("AskNet", QueryId(id=self._network_id, query=query).SerializeToString()).varAnswers

    def _call_stateless(self, rng, _):
        message = storage.serialise(build_coin_network(rng.random()), "pb")
        request = UndecodedNetworkQuery(bayesianNetwork=[message], query={"outvars": [{"var_num": 0}]})
        assert self._call_grpc("StatelessNet", request.SerializeToString()).varAnswers

    def _call_store_and_end(self, rng, client):
        network_id = client.store(build_coin_network(probability := rng.random()))
        assert abs(query_heads_probability(client, network_id) - probability) < 1e-12
        client.end(network_id)

    def _send_invalid_request(self, rng, client):
        noise = rng.randbytes(16)
        match rng.randrange(4):
            case 0:
                assert query_heads_probability(client, noise.hex()) is None
            case 1:
                assert self._call_grpc("AskNet", noise).error_msg
            case 2:
                assert self._post_http("query", json={"evidence": {noise.hex(): 1}}).status == 422
            case 3:
                assert self._post_http(rng.choice(["query", noise.hex()]), body=noise).status in (400, 404)

    def _post_http(self, name, **content):
        return self._http.request("POST", f"{self._url}/v1/networks/{self._network_id}/{name}", **content)

    def _call_grpc(self, name, content):
        return Answer.FromString(self._channel.unary_unary(f"/{SERVICE_NAME}/{name}")(content))
