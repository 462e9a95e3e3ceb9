"""The reference job: structure and parameters of 24 mixed variables with missing values, from a directory, by EM.

With 0 workers, the default, one process runs structural EM on all cores. Otherwise a local Dask cluster does, with one
thread per worker. The Parquet files, of about 125 bytes per row, are written to a temporary directory.
"""

import argparse
import os
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from multiprocessing import get_context
from pathlib import Path

import psutil
lazy import dask
lazy from distributed import Client

import bayeswatch as bw
from benchmarks.harness import format_duration
from examples import air_pollution

ROWS_PER_FILE = 175_000


def write_partition(directory, index, row_count):
    records = air_pollution.generate_records(row_count, seed=index)
    records.to_parquet(Path(directory, f"{index:05}.parquet"), use_dictionary=air_pollution.DISCRETE_VARIABLES)
    return int(records.isna().sum().sum())


@contextmanager
def track_peak_memory():
    """Yield a list whose only item is the peak total resident memory of this process and its children."""
    peak, stop_event, parent = [0], threading.Event(), psutil.Process()

    def poll_memory():
        while not stop_event.wait(0.1):
            with suppress(psutil.NoSuchProcess):
                processes = [parent, *parent.children(recursive=True)]
                peak[0] = max(peak[0], sum(process.memory_info().rss for process in processes))

    threading.Thread(target=poll_memory, daemon=True).start()
    try:
        yield peak
    finally:
        stop_event.set()


def start_cluster(worker_count):
    # By default, workers return freed memory to the OS at once, so every new array incurs page faults.
    dask.config.set({"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None})
    client = Client(n_workers=worker_count, threads_per_worker=1, dashboard_address=None)
    client.run(lambda: setattr(bw.limits, "THREADS", 1))
    return client


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rows", type=int, default=700_000)
    parser.add_argument("--workers", type=int, default=0)


def main(options: argparse.Namespace) -> None:
    rows, workers = options.rows, options.workers
    bw.limits.THREADS, true_net = len(os.sched_getaffinity(0)), air_pollution.build_true_network()
    sizes = [min(ROWS_PER_FILE, rows - offset) for offset in range(0, rows, ROWS_PER_FILE)]
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryDirectory() as warm_up_directory:
        with ProcessPoolExecutor(bw.limits.THREADS, get_context("spawn")) as pool:
            missing_count = sum(pool.map(write_partition, [directory] * len(sizes), range(len(sizes)), sizes))
        print(
            f"{rows:,} rows of 24 in {len(sizes)} files, with {missing_count:,} missing values; workers: {workers}",
            flush=True,
        )
        for index in range(max(workers, 1)):
            write_partition(warm_up_directory, index, 500)
        with start_cluster(workers) if workers else nullcontext() as client, track_peak_memory() as peak:
            bw.learn(warm_up_directory, tiers=air_pollution.TIERS, executor=client)  # Compiling is not part of the job.
            start_time = time.perf_counter()
            net = bw.learn(directory, tiers=air_pollution.TIERS, executor=client)
            seconds = time.perf_counter() - start_time
    test_data = bw.sample(true_net, 20_000, seed=len(sizes))
    loss = (bw.log_likelihood(true_net, test_data) - bw.log_likelihood(net, test_data)).mean()
    print(f"  {format_duration(seconds)}, {seconds / rows * 1e6:.1f} µs a row; peak memory {peak[0] / 2**30:.2f} GiB")
    print(
        f"  distance to the true graph {net.graph.distance(true_net.graph)}; loss above the truth's {loss:+.1e} a row"
    )
    print(f"  {net.convergence}")
