"""The service's endurance runs: durability under SIGKILL, memory growth, and fuzzing with Schemathesis.

Each takes several minutes, so this topic runs only when it is named.
"""

import argparse
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from bayeswatch import limits
from tests.service import endurance, infrastructure
from tests.service.fuzzing import fuzz_http_api
from tests.service.server_process import ServerProcess

KILL_COUNT = 50
CALL_COUNT = 100_000
WARM_UP_CALL_COUNT = 3000
UNCOUNTED_CALL_COUNT = 10_000
MEMORY_SAMPLE_COUNT = 10
FUZZ_EXAMPLES_PER_ROUTE = 500


def check_durability(directory):
    for kind in infrastructure.STORE_KINDS:
        with infrastructure.create_store(kind, directory) as store:
            log, lost, resurrected = endurance.kill_repeatedly(directory, store, KILL_COUNT)
        print(
            f"{kind}, killed {KILL_COUNT} times under {endurance.CLIENT_COUNT} clients: {len(lost)} lost of "
            f"{len(log.stored):,} stored, {len(resurrected)} resurrected of {len(log.removed):,} removed",
            flush=True,
        )
        assert not lost
        assert not resurrected


def check_memory_growth(directory):
    with ServerProcess(directory, warm=True) as server, closing(endurance.MixedWorkload(server)) as workload:
        workload.run_calls(WARM_UP_CALL_COUNT)
        before, cache_mib = server.get_resident_bytes() / 2**20, limits.PLAN_CACHE_BYTES / 2**20
        workload.fill_plan_cache()
        after = server.get_resident_bytes() / 2**20
        print(f"Filling the plan cache of {cache_mib:.0f} MiB: from {before:.1f} to {after:.1f} MiB resident")
        assert after - before < 1.5 * cache_mib
        workload.run_calls(UNCOUNTED_CALL_COUNT)
        sizes, step = [server.get_resident_bytes() / 2**20], CALL_COUNT // MEMORY_SAMPLE_COUNT
        print(
            f"After {UNCOUNTED_CALL_COUNT:,} mixed calls that are not counted: {sizes[0]:.1f} MiB resident", flush=True
        )
        for call_count in range(step, CALL_COUNT + 1, step):
            workload.run_calls(step)
            sizes.append(server.get_resident_bytes() / 2**20)
            print(f"After {call_count:7,} mixed calls: {sizes[-1]:.1f} MiB resident", flush=True)
    growth = max(sizes) / sizes[0] - 1
    print(f"Growth over all {CALL_COUNT:,}: {growth:.1%}")
    assert growth < 0.01


def check_fuzzing(directory):
    with ServerProcess(directory, warm=True) as server:
        try:
            statuses = fuzz_http_api(server.url, FUZZ_EXAMPLES_PER_ROUTE, derandomize=False)
        except BaseException:
            print(*(line for line in server.read_log().splitlines() if " INFO " not in line), sep="\n")
            raise
    print(f"Schemathesis found no failure in {statuses.total():,} requests, with the statuses {dict(statuses)}")


CHECKS = {"kills": check_durability, "memory": check_memory_growth, "fuzzing": check_fuzzing}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))


def main(options: argparse.Namespace) -> None:
    for name in options.checks:
        with TemporaryDirectory() as directory:
            CHECKS[name](Path(directory))
