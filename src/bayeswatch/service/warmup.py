"""The warm-up, which loads or compiles every kernel and model that a request can need, so that no client waits."""

from functools import cache

import numpy as np
import pandas as pd
from pydantic_core import to_json

from bayeswatch.analysis.explanation.explain import explain
from bayeswatch.anomaly_detection import detectors
from bayeswatch.anomaly_detection.readings import Readings
from bayeswatch.examples import example
from bayeswatch.formats import storage
from bayeswatch.formats.wire.messages import Query
from bayeswatch.inference.evidence import Between
from bayeswatch.inference.query import query
from bayeswatch.model.monitor import Monitor
from bayeswatch.model.network import Network
from bayeswatch.model.node import Node
from bayeswatch.model.variable import Variable
from bayeswatch.operations.table import OPERATIONS
from bayeswatch.rules.dynamic import dynamic
from bayeswatch.rules.gaussian import conditional_normal, normal
from bayeswatch.rules.tabular import prior, table
from bayeswatch.service.api.handlers import handle_request
from bayeswatch.service.api.request_decoding import parse_tagged_request
from bayeswatch.service.grpc_api.timevals import read_timevals
from bayeswatch.service.network_loader import LoadedNetwork
from bayeswatch.temporal.inference import track

_GRID_SIDE_LENGTH = 9
_LONG_SERIES_LENGTH = 40_000


def warm_up() -> None:
    """Run the examples of every operation, and then the inputs that reach further kernels."""
    _warm_up_operations()
    _warm_up_discrete()
    _warm_up_continuous()
    _warm_up_dynamic()
    _warm_up_monitors()


def _warm_up_operations() -> None:
    load_example = cache(lambda name: LoadedNetwork.from_network(example(name)))
    for operation in OPERATIONS.values():
        for example_name, fields in operation.examples.items():
            handle_request(load_example(example_name), parse_tagged_request(to_json(fields | {"ask": operation.name})))


def _warm_up_discrete() -> None:
    net = storage.parse(storage.serialise(_build_grid_network(), "pb"), "pb")
    first, *_, last = net.variables
    query(net, [last], {first: "yes"})
    explain(net, [last], {first: "yes"})
    for method in ("sampling", "loopy"):
        query(net, [last], {first: "yes"}, method=method, samples=10, max_iterations=1)


def _warm_up_continuous() -> None:
    net = example("waste")
    for method in ("exact", "sampling"):
        query(net, None, {"L": 1.1, "C": Between(-1)}, method=method, samples=1000, seed=0).to_dict()


def _warm_up_dynamic() -> None:
    chain = dynamic(
        {"state": prior({"a": 0.5, "b": 0.5}), "level": normal(0, 1)},
        {
            "state": table(["a", "b"], ["state[t-1]"], [[1, 0], [0, 1]]),
            "sign": conditional_normal(["state"], {("a",): normal(0, 1), ("b",): normal(1, 1)}),
            "level": normal(0, 1, {"level[t-1]": 1}),
            "reading": normal(0, 1, {"level": 1}),
        },
    )
    track(chain, pd.DataFrame({"sign": [0, None], "reading": [0, 1]}), smooth=True)
    # A long sequence uses the matrix pass, and one in which an absorbing state underflows uses log space.
    for sign in (0.5, -1000):
        track(chain, pd.DataFrame({"sign": [sign] * 200}), "state", smooth=True)


def _warm_up_monitors() -> None:
    read_timevals(Query().timeseries.add(timevals=[{"val": 0.1}]))
    all_detectors = [
        detectors.InterQuartileRange(),
        detectors.GeneralizedESD(),
        detectors.LevelShift(5),
        detectors.Persist(200),
        detectors.VolatilityShift(5),
        detectors.Autoregression(2),
        detectors.Seasonal(24),
    ]
    values = np.random.default_rng(0).normal(size=_LONG_SERIES_LENGTH)
    values[-1] = 100
    Monitor(all_detectors, every=1).check(Readings(values, np.arange(_LONG_SERIES_LENGTH)))


def _build_grid_network() -> Network:
    """Return a network whose treewidth is large enough for the planner to search."""
    nodes = []
    for row, column in np.ndindex(_GRID_SIDE_LENGTH, _GRID_SIDE_LENGTH):
        parents = [f"{i},{j}" for i, j in ((row - 1, column), (row, column - 1)) if min(i, j) >= 0]
        cpt = np.full((2,) * (len(parents) + 1), 0.5)
        nodes.append(Node.from_table(Variable(f"{row},{column}", ("yes", "no")), parents, cpt))
    return Network(nodes)
