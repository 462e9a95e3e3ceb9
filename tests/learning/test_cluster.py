"""A Dask cluster of two worker processes gives results that are bit-identical to those of one process."""

import gc
import json
import socket
import time

import pandas as pd
import psutil
import pytest
from directory_data import MIXED_NETWORK, sample_cases, write_directory

import bayeswatch as bw
from bayeswatch.cli import app
from bayeswatch.data.parallel.partitions import Partitions
from bayeswatch.learning.parameters.em.e_step import EStep

distributed = pytest.importorskip("distributed")
INCOMPLETE = sample_cases(missing_fraction=0.1)


@pytest.fixture(scope="module")
def cluster_client():
    with distributed.Client(
        n_workers=2, threads_per_worker=1, dashboard_address="127.0.0.1:0", silence_logs=50
    ) as client:
        yield client


@pytest.fixture
def client(cluster_client):
    cluster_client.wait_for_workers(2, timeout=60)
    return cluster_client


@pytest.fixture
def directory(tmp_path, monkeypatch):
    monkeypatch.setattr(bw.limits, "PARTITION_CELLS", 1000)
    return write_directory(tmp_path / "cases", INCOMPLETE)


def count_transfers(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total).values())


def test_results_are_equal_and_no_partition_moves(client, directory):
    def generate_results(executor):
        yield bw.fit(MIXED_NETWORK.graph, directory, executor=executor)
        yield bw.learn(directory, "hc", executor=executor)
        yield bw.learn_structure(directory, "pc", ignore=["x", "y"], executor=executor)
        yield bw.predict(MIXED_NETWORK, directory, ["g", "z"], executor=executor).to_csv()
        yield bw.bootstrap(directory, "pc", bins=2, replicates=3, executor=executor).graphs
        result = bw.cross_validate(directory, MIXED_NETWORK.graph, folds=2, targets="z", executor=executor)
        yield result.loss, result.errors

    before = count_transfers(client)
    assert list(generate_results(client)) == list(generate_results(None))
    assert count_transfers(client) == before


def test_a_search_can_query_the_partitions_per_family(client, directory, monkeypatch):
    monkeypatch.setattr(bw.limits, "MAX_SUMMARY_CELLS", 0)
    assert bw.learn_structure(write_directory(directory, sample_cases()), "hc", executor=client) == bw.learn_structure(
        sample_cases(), "hc"
    )


def test_in_memory_frames_give_equal_results(client):
    assert bw.fit(MIXED_NETWORK.graph, INCOMPLETE, executor=client) == bw.fit(MIXED_NETWORK.graph, INCOMPLETE)
    assert bw.bootstrap(INCOMPLETE, "pc", replicates=4, executor=client) == bw.bootstrap(INCOMPLETE, "pc", replicates=4)


def test_files_are_read_once_by_both_workers_and_partitions_are_released(client, directory, monkeypatch, request):
    expected, worker_counts, original_call = bw.fit(MIXED_NETWORK.graph, directory), [], EStep.__call__

    def delete_files_and_call(*arguments):
        for path in directory.iterdir():
            path.unlink()
        worker_counts.append(sum(map(bool, client.has_what().values())))
        return original_call(*arguments)

    monkeypatch.setattr(EStep, "__call__", delete_files_and_call)
    gc.disable()  # No reference cycle may keep the partitions on their workers.
    request.addfinalizer(gc.enable)
    assert bw.fit(MIXED_NETWORK.graph, directory, executor=client) == expected
    assert set(worker_counts) == {2}
    deadline = time.monotonic() + 20
    while any(client.has_what().values()):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_worker_error_keeps_its_type_and_location(client, directory):
    INCOMPLETE[:5].assign(g="c").to_parquet(directory / "99.parquet")
    with pytest.raises(bw.InvalidData, match=r"99\.parquet, row 1, column 'g'"):
        bw.fit(MIXED_NETWORK, directory, expert_weight=1, executor=client)


def test_commands_use_the_scheduler(client, directory, tmp_path, capfd):
    def run_command(*arguments):
        app([*map(str, arguments), "--scheduler", client.scheduler.address], standalone_mode=False)

    with distributed.get_task_stream(client) as stream:
        run_command("learn", directory, "-a", "pc", "--ignore", "x", "--json", "-o", net := tmp_path / "net.json")
        assert json.loads(capfd.readouterr().out)["cases"] == 1200
        run_command("fit", MIXED_NETWORK.graph, directory, "-o", net)
        run_command("predict", net, directory, "-t", "z", "-o", tmp_path / "z.parquet")
    assert stream.data
    assert bw.load(net) == bw.fit(MIXED_NETWORK.graph, directory)
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "z.parquet"), bw.predict(bw.load(net), directory, "z"))
    with pytest.raises(bw.InvalidData, match="among the cases"):
        run_command("predict", net, directory, "-t", "z", "-o", directory / "00.parquet")


def test_an_unreachable_scheduler_raises_service_error(directory):
    with socket.socket() as closed, distributed.dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(bw.ServiceError, match="cannot reach the scheduler"):
            app(
                ["learn", str(directory), f"--scheduler=tcp://127.0.0.1:{closed.getsockname()[1]}"],
                standalone_mode=False,
            )


def test_a_worker_that_is_killed_between_passes_changes_nothing(client, directory, monkeypatch):
    expected, calls, original_call = bw.learn(directory, "hc"), [], EStep.__call__
    worker_process = psutil.Process(next(iter(client.cluster.workers.values())).pid)

    def kill_worker_and_call(*arguments):
        calls.append(None)
        if len(calls) == 3:
            worker_process.kill()
        return original_call(*arguments)

    monkeypatch.setattr(EStep, "__call__", kill_worker_and_call)
    assert bw.learn(directory, "hc", executor=client) == expected
    assert len(calls) > 3
    assert not worker_process.is_running()


def test_a_worker_that_dies_in_a_task_changes_nothing(client, tmp_path):
    def double_or_crash(partition):
        if partition == 13 and not (marker := tmp_path / "died").exists():
            marker.touch()
            psutil.Process().kill()
        return 2 * partition

    partitions = (
        Partitions.from_sequence(range(20), client)
        .with_transform(lambda partition: partition + 10)
        .persist_transforms()
    )
    assert list(partitions.map_partitions(double_or_crash)) == list(range(20, 60, 2))
    assert (tmp_path / "died").exists()


def test_a_partition_that_kills_every_worker_is_an_error(client, monkeypatch):
    monkeypatch.setattr("bayeswatch.data.parallel.dask_store._MAX_WORKER_FAILURES", 1)
    with pytest.raises(bw.TooComplex, match="2 workers in a row died"):
        Partitions.from_sequence([0], client).map_reduce(lambda _: psutil.Process().kill())


@pytest.fixture
def empty_cluster():
    options = {"n_workers": 0, "threads_per_worker": 1, "processes": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**options, silence_logs=50) as cluster, cluster.get_client() as client:
        yield client


def test_an_adaptive_cluster_scales_up_from_zero(empty_cluster, directory, monkeypatch):
    monkeypatch.setattr(bw.limits, "WORKER_WAIT_SECONDS", 30)
    empty_cluster.cluster.adapt(minimum=0, maximum=2, interval="50ms", wait_count=1)
    for data in (directory, INCOMPLETE):
        assert bw.fit(MIXED_NETWORK.graph, data, executor=empty_cluster) == bw.fit(MIXED_NETWORK.graph, data)


def test_a_worker_that_joins_during_a_call_gets_partitions(empty_cluster, monkeypatch):
    monkeypatch.setattr("bayeswatch.data.parallel.dask_store._POLL_INTERVAL_SECONDS", 0)
    empty_cluster.cluster.scale(1)
    addresses = Partitions.from_sequence(range(12), empty_cluster).map_partitions(
        lambda _: distributed.get_worker().address
    )
    first_address = next(addresses)
    empty_cluster.cluster.scale(2)
    empty_cluster.wait_for_workers(2, timeout=60)
    assert len({first_address, *addresses}) == 2


def test_a_cluster_without_workers_is_an_error(empty_cluster, directory, monkeypatch):
    monkeypatch.setattr(bw.limits, "WORKER_WAIT_SECONDS", 0.2)
    for data in (directory, INCOMPLETE):
        with pytest.raises(bw.ServiceError, match="no worker"):
            bw.bootstrap(data, "pc", replicates=2, executor=empty_cluster)
