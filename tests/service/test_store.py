"""The SQLite and PostgreSQL stores: sharing between servers, durability, limits, and recovery from failures."""

import os
import re
import secrets
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest
import sqlalchemy
from service import infrastructure
from service.endurance import build_coin_network, kill_repeatedly, query_heads_probability
from service.legacy_client import build_clinic_message
from service.server_process import TIMEOUT_SECONDS, fetch, read_metric
lazy import psycopg

import bayeswatch as bw
from bayeswatch.formats import storage
from bayeswatch.service import network_manager
from bayeswatch.service.request_limits import ComplexityLimits
from bayeswatch.service.store import backends
from bayeswatch.service.store.base import StoredNetwork
from bayeswatch.service.store.database import DatabaseStore

needs_postgres = pytest.mark.skipif(not infrastructure.HAS_POSTGRES, reason="PostgreSQL or psycopg is not installed")


@pytest.fixture(scope="module")
def postgres_url():
    if url := os.environ.get("BAYESWATCH_TEST_POSTGRES"):
        yield url
    elif infrastructure.HAS_POSTGRES:
        with infrastructure.run_postgres() as database:
            yield database.url
    else:
        pytest.skip("PostgreSQL or psycopg is not installed, and BAYESWATCH_TEST_POSTGRES is not set")


@pytest.fixture(params=["SQLite", "PostgreSQL"])
def store(request, tmp_path):
    if request.param == "SQLite":
        yield tmp_path / "nets.db"
    else:
        with infrastructure.create_database(request.getfixturevalue("postgres_url")) as url:
            yield url


@contextmanager
def connect_to_new_server(store):
    with bw.Server(None, store, http_port=0, warm=False) as server, bw.Client(server.url) as client:
        yield client


def test_a_removal_is_immediately_visible_on_another_server(store):
    with (
        connect_to_new_server(store) as first,
        connect_to_new_server(store) as second,
        ThreadPoolExecutor() as executor,
    ):
        stored_id = first.store(build_coin_network(0.5))
        for _ in range(10):
            network_id = first.store(build_coin_network(0.25))
            assert query_heads_probability(second, network_id) == 0.25
            removal = executor.submit(first.end, network_id)
            while not removal.done():  # Keep renewing the second server's lease.
                assert query_heads_probability(second, stored_id) == 0.5
            assert query_heads_probability(second, network_id) is None
            removal.result()


def test_concurrent_start_up_and_writes_keep_the_totals_consistent(store, monkeypatch):
    monkeypatch.setattr(backends, "LOCK_TIMEOUT_SECONDS", TIMEOUT_SECONDS)
    content = storage.serialise(build_coin_network(0.5), "json")

    def write_networks(_):
        with closing(DatabaseStore(store)) as writer:
            ids = [writer.add_network(StoredNetwork(content, "json", False)) for _ in range(5)]
            assert [writer.remove_network(network_id) for network_id in (ids[0], ids[1], ids[0])] == [True, True, False]

    with ThreadPoolExecutor(6) as executor:
        list(executor.map(write_networks, range(6)))
    with closing(DatabaseStore(store)) as database:
        assert database.get_totals() == (18, 18 * len(content), 12)


def test_acknowledged_writes_survive_sigkill(tmp_path, store):
    log, lost, resurrected = kill_repeatedly(tmp_path, store, kill_count=2)
    assert log.stored
    assert log.removed
    assert (lost, resurrected) == ([], [])


@pytest.mark.parametrize("in_memory", [False, True])
def test_the_limit_on_stored_bytes(store, in_memory, monkeypatch):
    monkeypatch.setattr(bw.limits, "MAX_STORED_BYTES", 2 * len(storage.serialise(build_coin_network(0.5), "json")))
    with connect_to_new_server(None if in_memory else store) as client:
        first, _ = client.store(build_coin_network(0.5)), client.store(build_coin_network(0.5))
        with pytest.raises(bw.ServiceError, match="--max-stored-bytes"):
            client.store(build_coin_network(0.5))
        client.end(first)
        client.store(build_coin_network(0.5))
        assert read_metric(client.address, "bayeswatch_stored_bytes") == bw.limits.MAX_STORED_BYTES


def test_a_store_of_version_1_is_opened(store):
    script = Path(__file__).with_name("store_version_1.sql").read_text()
    if isinstance(store, str):
        script = re.sub(r"X'(\w+)'", r"decode('\1', 'hex')", script.replace("BLOB", "BYTEA"))
    with (engine := backends.create_backend(store).engine).connect() as connection:
        for statement in script.split(";")[:-1]:
            connection.exec_driver_sql(statement)
    engine.dispose()
    with connect_to_new_server(store) as client:
        assert [
            query_heads_probability(client, network_id)
            for network_id in ("a" * 32, "b" * 32, client.store(build_coin_network(0.75)))
        ] == [0.25, 0.5, 0.75]
        client.end("a" * 32)
    with closing(DatabaseStore(store)) as database:
        assert (database.get_totals().networks, database.get_totals().ended) == (2, 8)


def test_a_new_file_is_opened_while_another_server_initialises_it(tmp_path, monkeypatch):
    monkeypatch.setattr(backends, "LOCK_TIMEOUT_SECONDS", TIMEOUT_SECONDS)
    with closing(sqlite3.connect(tmp_path / "nets.db", check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        (rollback_timer := threading.Timer(0.2, other.rollback)).start()
        with closing(DatabaseStore(tmp_path / "nets.db")) as store:
            assert store.get_totals() == (0, 0, 0)
        rollback_timer.join()


def test_another_schema_version_is_rejected(store):
    with closing(DatabaseStore(store)) as database, database._backend.engine.connect() as connection:
        connection.execute(sqlalchemy.text("UPDATE bayeswatch_schema SET version = 99"))
    with pytest.raises(bw.ServiceError, match="schema version 99"):
        DatabaseStore(store)


@pytest.mark.parametrize("kind", ["SQLite", pytest.param("PostgreSQL", marks=needs_postgres)])
def test_a_full_disk_gives_an_error_and_later_recovers(kind):
    with ExitStack() as stack:
        try:
            disk = stack.enter_context(infrastructure.mount_small_disk())
        except infrastructure.MountUnavailable as reason:
            pytest.skip(str(reason))
        store = disk / "nets.db" if kind == "SQLite" else stack.enter_context(infrastructure.PostgresServer(disk)).url
        client = stack.enter_context(connect_to_new_server(store))
        large = bw.build(bw.rules_of(build_coin_network(0.75)), description=secrets.token_hex(100_000))
        stored_id = client.store(build_coin_network(0.25))
        with infrastructure.fill_disk(disk):
            with pytest.raises(bw.ServiceError, match="disk is full"):
                client.store(large)
            assert query_heads_probability(client, stored_id) == 0.25
        added = client.store(large)
        assert read_metric(client.address, "bayeswatch_stored_networks") == 2
        with connect_to_new_server(store) as restarted:
            assert (query_heads_probability(restarted, stored_id), query_heads_probability(restarted, added)) == (
                0.25,
                0.75,
            )


@needs_postgres
def test_a_database_that_is_down_gives_an_error_and_later_recovers():
    with infrastructure.run_postgres() as database, connect_to_new_server(database.url) as client:
        stored_id, removed_id = client.store(build_coin_network(0.25)), client.store(build_coin_network(0.5))
        assert query_heads_probability(client, stored_id) == 0.25
        client.end(removed_id)
        database.crash()
        for call in (
            lambda: client.store(build_coin_network(0.5)),
            lambda: client.end(stored_id),
            lambda: client.query(stored_id),
        ):
            with pytest.raises(bw.ServiceError, match="the store cannot be used now"):
                call()
        assert fetch("GET", f"{client.address}/v1/networks/{stored_id}").status == 503
        assert read_metric(client.address, "bayeswatch_store_up") == 0
        database.start()
        assert [
            query_heads_probability(client, network_id)
            for network_id in (stored_id, removed_id, client.store(build_coin_network(0.75)))
        ] == [0.25, None, 0.75]


def assert_store_is_down(client, network_id):
    assert fetch("GET", f"{client.address}/v1/networks/{network_id}", timeout=30).status == 503
    assert b"bayeswatch_store_up 0" in fetch("GET", f"{client.address}/metrics", timeout=30).data


def test_a_locked_table_is_reported_as_a_store_that_is_down(postgres_url):
    with infrastructure.create_database(postgres_url) as url, connect_to_new_server(url) as client:
        network_id = client.store(build_coin_network(0.25))
        with psycopg.connect(url) as connection:
            connection.execute("LOCK TABLE bayeswatch_totals")
            assert_store_is_down(client, network_id)
        assert query_heads_probability(client, network_id) == 0.25


def test_calls_do_not_queue_for_the_connections_of_a_failing_store(tmp_path, monkeypatch):
    monkeypatch.setitem(backends._POOL_OPTIONS, "pool_timeout", TIMEOUT_SECONDS)
    with closing(DatabaseStore(tmp_path / "nets.db")) as store, ExitStack() as connections:
        pool = [connections.enter_context(store._backend.engine.connect()) for _ in range(backends.MAX_CONNECTIONS - 1)]
        pool[0].exec_driver_sql("DROP TABLE bayeswatch_totals")
        with pytest.raises(bw.ServiceError, match="cannot be used now"):
            store.get_totals()
        connections.enter_context(store._backend.engine.connect())
        with pytest.raises(bw.ServiceError, match="cannot be used now"):
            store.get_totals()


@needs_postgres
def test_a_suspended_database_is_reported_as_down():
    with (
        infrastructure.run_postgres() as database,
        connect_to_new_server(database.url.replace("connect_timeout=600", "connect_timeout=2")) as client,
    ):
        network_id, postmaster = client.store(build_coin_network(0.25)), psutil.Process(database.get_pid())
        with ExitStack() as suspensions:
            for process in (postmaster, *postmaster.children()):
                process.suspend()
                suspensions.callback(process.resume)
            assert_store_is_down(client, network_id)
        assert query_heads_probability(client, network_id) == 0.25


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "LATIN1"])
def test_a_database_in_another_encoding(postgres_url, encoding):
    with infrastructure.create_database(postgres_url, f"ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0") as url:
        with connect_to_new_server(url) as client:
            network_id = client.store(bw.build({"温度": bw.prior({"élevée": 0.25, "basse": 0.75})}))
        with connect_to_new_server(url) as client:
            assert client.query(network_id)["温度"]["élevée"] == 0.25


@needs_postgres
@pytest.mark.parametrize("scheme", ["postgresql", "postgres", "postgresql+psycopg"])
def test_a_url_with_several_hosts_uses_the_reachable_one(tmp_path, scheme):
    with infrastructure.run_postgres() as database:
        hosts = ",".join(f"{quote(str(directory), safe='')}:5432" for directory in (tmp_path, database.directory))
        with connect_to_new_server(f"{scheme}://postgres@{hosts}/postgres") as client:
            assert query_heads_probability(client, client.store(build_coin_network(0.25))) == 0.25


@needs_postgres
def test_errors_and_repr_never_contain_the_password(tmp_path):
    for url in (
        f"postgresql://me:quokka@/nets?host={tmp_path}",
        f"postgresql:///nets?host={tmp_path}&password=quokka",
        "mysql://me:quokka@/nets",
        "postgresql://me:quokka@:x/nets",
        "postgresql://me:quokka/x@/nets",
        "postgresql://me:x@quokka@/nets",
        "postgresql://me:quokka%@/nets",
        f"host={tmp_path} dbname=nets password=quokka",
    ):
        with pytest.raises(bw.ServiceError, match="the store") as raised, (server := bw.Server(store=url)):
            pass
        assert "quokka" not in f"{raised.value} {server}"


def test_a_file_that_others_could_read_is_made_private(tmp_path):
    DatabaseStore(file := tmp_path / "nets.db").close()
    file.chmod(0o666)
    with connect_to_new_server(file) as client:
        client.store(build_coin_network(0.5))
        assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600] * 3


def test_the_cache_evicts_the_least_recently_used_network_and_reloads_it(monkeypatch, tmp_path):
    monkeypatch.setattr(bw.limits, "LOADED_NETWORKS", 2)
    with closing(DatabaseStore(tmp_path / "nets.db")) as store:
        manager = network_manager.NetworkManager(store, False, ComplexityLimits())
        first, second = (manager.store_serialised(build_clinic_message().SerializeToString()) for _ in range(2))
        evicted, retained = manager.get_network(second), manager.get_network(first)
        manager.store_serialised(build_clinic_message().SerializeToString())
        assert manager.get_network(first) is retained
        assert manager.get_network(second) is not evicted
        assert manager.get_network(second).net == evicted.net


def test_a_network_removed_while_it_loads_stays_removed(monkeypatch, tmp_path):
    with closing(DatabaseStore(tmp_path / "nets.db")) as store:
        network_id = network_manager.NetworkManager(store, False, ComplexityLimits()).store_serialised(
            build_clinic_message().SerializeToString()
        )
        restarted, load = network_manager.NetworkManager(store, False, ComplexityLimits()), network_manager.load_network
        monkeypatch.setattr(
            network_manager, "load_network", lambda *stored: restarted.remove_network(network_id) or load(*stored)
        )
        for _ in range(2):
            with pytest.raises(bw.ServiceError, match="no network"):
                restarted.get_network(network_id)


def test_foreign_files_are_rejected_and_not_modified(tmp_path):
    (tmp_path / "notes.txt").write_text("not a database\n" * 100)
    DatabaseStore(tmp_path / "newer.db").close()
    for name, statement in (
        ("other", "CREATE TABLE people (name)"),
        ("newer", "UPDATE bayeswatch_schema SET version=3"),
    ):
        with closing(sqlite3.connect(tmp_path / f"{name}.db")) as database, database:
            database.execute(statement)
    for name, reason in (("notes.txt", "not a database"), ("other.db", "another program"), ("newer.db", "version 3")):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(bw.ServiceError, match=reason):
            DatabaseStore(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path, tmp_path / "pipe", tmp_path / "no such directory" / "nets.db"):
        with pytest.raises(bw.ServiceError, match="the store"):
            DatabaseStore(path)
