"""The benchmarks package: its command reaches every module, and its sweep covers the public interface."""

import json
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PEERS = ("hmmlearn", "opt_einsum", "pyagrum", "sklearn", "threadpoolctl")
pytestmark = pytest.mark.skipif(not all(map(find_spec, PEERS)), reason="the `benchmark` extra is not installed")

# It runs in a subprocess, since importing the harness sets the thread counts.
INSPECTION_SCRIPT = """
import contextlib, importlib, io, json, pkgutil, sys
from unittest.mock import MagicMock

import benchmarks
from benchmarks.__main__ import TOPICS, main
from benchmarks.topics import sweep

for topic in TOPICS:
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()) as output:
        main([topic, "--help"])
    assert output.getvalue().startswith(f"usage: python -m benchmarks {topic} "), topic
    assert callable(sys.modules[f"benchmarks.topics.{topic}"].main)
for area in sweep.AREAS:
    assert sweep.load_cases(area), area
names = [module.name for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks.")]
programs = [name for name in names if name not in sys.modules]
for peer in ("adtk", "pgmpy", "pgmpy.factors.continuous", "pgmpy.models"):  # These have their own environments.
    sys.modules[peer] = MagicMock()
for name in programs:
    importlib.import_module(name)
print(json.dumps({"topics": TOPICS, "programs": programs, "untimed": sweep.find_untimed_names()}))
"""


def run_python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


@pytest.fixture(scope="module")
def inspection():
    result = run_python("-c", INSPECTION_SCRIPT)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_every_file_is_imported_or_started_by_a_topic(inspection):
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("benchmarks/topics/*.py"))
    programs = inspection["programs"] + [path.name for path in ROOT.glob("benchmarks/**/*.R")]
    assert [name for name in programs if f'"{name}"' not in source] == []


def test_the_sweep_has_a_case_for_every_public_function_and_command(inspection):
    assert inspection["untimed"] == []


def test_every_topic_is_documented(inspection):
    page = (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8")
    assert [topic for topic in inspection["topics"] if f"`{topic}`" not in page] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["querys"], "invalid choice: 'querys'"), (["queries", "tables", "--full"], "--full requires exactly one topic")],
)
def test_invalid_arguments_are_rejected(arguments, message):
    result = run_python("-m", "benchmarks", *arguments)
    assert (result.returncode, message in result.stderr) == (2, True)
