import os
import shutil
import subprocess
import sys

import pytest

CALLEE = """
from bayeswatch.jit import inner_kernel
@inner_kernel
def inner(x: int) -> int:
    return x + {}
"""
CONSTANTS = """
from collections import namedtuple
from enum import IntEnum
class Offset(IntEnum):
    VALUE = {}
STEP = {}
Pair = namedtuple("Pair", "{}")
"""
INSTRUCTION = """
from numba import int64
from bayeswatch.jit import intrinsic
@intrinsic
def fixed(_):
    return int64(), lambda context, *_: context.get_constant(int64, {})
"""
CALLER = """
from bayeswatch.jit import kernel
from constants import STEP, Offset, Pair
from instruction import fixed
from middle import middle
@kernel
def outer(pair: Pair) -> int:
    return middle(pair.a) + STEP + Offset.VALUE + fixed()
print(outer(Pair(0, 100)), len(outer.stats.cache_hits))
"""
MIDDLE = """
from bayeswatch.jit import inner_kernel
from callee import inner
@inner_kernel
def middle(x: int) -> int:
    return inner(x)
"""
TWO_SIGNATURES = """
import json, sys
from bayeswatch.jit import kernel
@kernel
def double(x: float) -> float:
    return 2 * x
assert double(value := json.loads(sys.argv[1])) == 2 * value
print(len(double.stats.cache_hits))
"""
FULL_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))
import caller
"""


@pytest.fixture
def run_with_modules(tmp_path):
    def run_script(script="caller", **modules):
        """Write `modules` and run `script`. Return the kernel's value and its number of cache hits."""
        for name, source in modules.items():
            (tmp_path / f"{name}.py").write_text(source)
            os.utime(tmp_path / f"{name}.py", (1, 1))
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        output = subprocess.check_output([sys.executable, "-B", tmp_path / f"{script}.py"], env=environment)
        return tuple(map(int, output.split()))

    dependencies = {
        "callee": CALLEE.format(1),
        "constants": CONSTANTS.format(0, 10, "a b"),
        "instruction": INSTRUCTION.format(0),
    }
    assert run_script(caller=CALLER, middle=MIDDLE, **dependencies) == (11, 0)
    return run_script


def test_a_kernel_is_recompiled_when_an_import_changes_or_it_is_reinstalled(run_with_modules, tmp_path):
    assert run_with_modules() == (11, 1)
    assert run_with_modules(callee=CALLEE.format(2)) == (12, 0)
    assert run_with_modules(constants=CONSTANTS.format(5, 10, "a b")) == (17, 0)
    assert run_with_modules(constants=CONSTANTS.format(0, 20, "a b")) == (22, 0)
    assert run_with_modules(constants=CONSTANTS.format(0, 20, "b a")) == (122, 0)
    assert run_with_modules(instruction=INSTRUCTION.format(1000)) == (1122, 0)
    os.utime(tmp_path / "caller.py", (1.5, 1.5))
    assert run_with_modules() == (1122, 1)
    os.utime(tmp_path / "caller.py", (2, 2))
    assert run_with_modules() == (1122, 0)


def test_a_save_that_fails_leaves_no_stale_code_in_use(run_with_modules):
    pytest.importorskip("resource")
    assert run_with_modules("full_disk", full_disk=FULL_DISK, callee=CALLEE.format(2)) == (12, 0)
    assert run_with_modules() == (12, 0)


def test_a_corrupt_entry_is_replaced(run_with_modules, tmp_path):
    (entry,) = (tmp_path / "cache").rglob("*.nbc")
    entry.write_bytes(entry.read_bytes()[:100])
    assert run_with_modules() == (11, 0)
    assert run_with_modules() == (11, 1)


@pytest.mark.parametrize("location", ["NUMBA_CACHE_DIR", "__pycache__"])
@pytest.mark.parametrize("is_user_cache_writable", [True, False])
def test_a_read_only_cache_is_loaded(tmp_path, location, is_user_cache_writable):
    # Root ignores file permissions unless it drops this capability.
    prefix = ["setpriv", "--bounding-set=-dac_override"] if os.name == "posix" and os.geteuid() == 0 else []
    if sys.platform != "linux" or (prefix and not shutil.which("setpriv")):
        pytest.skip("needs Linux, and setpriv for root")
    (installation := tmp_path / "installation").mkdir()
    (user_cache := tmp_path / "user_cache").mkdir(0o755 if is_user_cache_writable else 0o555)
    (script := installation / "script.py").write_text(TWO_SIGNATURES)
    cache_directory = str(installation / "cache") if location == "NUMBA_CACHE_DIR" else ""
    environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory, "XDG_CACHE_HOME": str(user_cache)}

    def count_cache_hits(argument):
        command = [*prefix, sys.executable, "-B", script, argument]
        return int(subprocess.check_output(command, env=environment))

    assert count_cache_hits("1") == 0
    for path in (installation, *installation.rglob("*")):
        path.chmod(0o555)
    assert count_cache_hits("1") == 1
    assert [count_cache_hits("1.5"), count_cache_hits("1.5")] == [0, int(is_user_cache_writable)]


def test_disabling_the_jit_raises_an_error_that_names_the_variable():
    command = [sys.executable, "-c", "import bayeswatch.engine.pruning"]
    process = subprocess.run(command, env=os.environ | {"NUMBA_DISABLE_JIT": "1"}, capture_output=True, text=True)
    assert "unset NUMBA_DISABLE_JIT" in process.stderr
