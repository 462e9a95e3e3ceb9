import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", deadline=None, derandomize=True, max_examples=50, database=None)
settings.load_profile("quick")

# A background run inherits an ignored SIGINT, and would pass that on to the subprocesses that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def corpus():
    """The directory of third-party networks, series and tables, with their expected results."""
    directory = os.environ.get("BAYESWATCH_CORPUS")
    if not directory:
        pytest.skip("BAYESWATCH_CORPUS is not set")
    return Path(directory).resolve()


@pytest.fixture(params=["whole network", "per query", "conditioned", "log space"])
def strategy(request, monkeypatch):
    """Force each execution strategy of the engine in turn, on networks that are small enough to enumerate."""
    from bayeswatch.engine import execution, planner
    from bayeswatch.inference import compiled_network

    if request.param != "whole network":
        monkeypatch.setattr(compiled_network, "_MAX_FULL_PLAN_VARIABLES", 0)
    if request.param == "log space":
        monkeypatch.setattr(execution, "LOG_UNDERFLOW_THRESHOLD", 1.0)
    if request.param == "conditioned":
        build_plan = planner._build_plan

        def build_conditioned_plan(*arguments):
            plan = build_plan(*arguments)
            for fraction in (0.5, 0.7, 0.9):
                with monkeypatch.context() as patch:
                    patch.setattr(planner.limits, "MEMORY_BUDGET", int(plan.memory_bytes * fraction))
                    if (conditioned_plan := build_plan(*arguments)).programs:
                        return conditioned_plan
            return plan

        monkeypatch.setattr(planner, "_build_plan", build_conditioned_plan)
    return request.param
