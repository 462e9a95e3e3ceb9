"""Submitting tasks to an executor or a Dask client, and collecting their results in order."""

import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from pickle import PicklingError
from typing import Any, Protocol

from bayeswatch import limits
from bayeswatch.errors import InvalidEvidence, ServiceError
from bayeswatch.progress import check_cancelled


class Executor(Protocol):
    """A `concurrent.futures` executor or a Dask client."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any) -> Any: ...


type OptionalExecutor = Executor | None


def validate_executor(executor: OptionalExecutor) -> None:
    if executor is not None and not hasattr(executor, "submit"):
        raise InvalidEvidence(f"executor must be a concurrent.futures executor or a Dask client, got {executor!r}")


def is_dask_client(executor: OptionalExecutor) -> bool:
    return hasattr(executor, "scheduler_info")


def iter_ordered_results(submit: Callable[[int], Any], count: int, max_pending: int) -> Iterator[Any]:
    """Yield the results of `submit(0)` to `submit(count - 1)`, with at most `max_pending` futures at a time.

    An error or an interrupt cancels the futures that have not started.
    """
    futures, pending = map(submit, range(count)), deque[Any]()
    try:
        for _ in range(count):
            pending.extend(islice(futures, max_pending - len(pending)))
            check_cancelled()
            result = pending[0].result()
            pending.popleft()
            yield result
    except (PicklingError, AttributeError) as error:
        if "pickle" not in str(error) and "local object" not in str(error):
            raise
        raise InvalidEvidence(f"other processes need functions defined at module level: {error}") from error
    finally:
        for future in pending:
            future.cancel()


def map_tasks[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task], executor: OptionalExecutor
) -> Iterator[Result]:
    """Return `function(task)` for each task, in order. A cluster receives `function` and its bound data only once."""
    if executor is None:
        return map(function, tasks)
    if not is_dask_client(executor):
        return iter_ordered_results(lambda index: executor.submit(function, tasks[index]), len(tasks), len(tasks))
    function_future = submit_to_dask(executor, partial(return_value, function))
    wait_for_workers(executor)

    def submit_task(index: int) -> Any:
        return submit_to_dask(executor, partial(_call_function, tasks[index]), function_future)

    return iter_ordered_results(submit_task, len(tasks), len(tasks))


def submit_to_dask(client: Any, function: Callable[..., Any], *inputs: Any, **options: Any) -> Any:
    with warnings.catch_warnings():
        # Dask advises scattering large data, but scattered data is lost with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(function, *inputs, pure=False, **options)


def wait_for_workers(client: Any) -> dict[str, int]:
    """Return each worker's thread count, once there is a worker. An adaptive cluster needs a submitted task first."""
    timeout = limits.WORKER_WAIT_SECONDS
    while not (thread_counts := client.nthreads()):
        try:
            client.wait_for_workers(1, timeout=timeout)
        except TimeoutError:
            raise ServiceError(f"the cluster has had no worker for {timeout} seconds; start one") from None
    return dict(thread_counts)


def return_value[Value](value: Value) -> Value:
    return value


def _call_function(task: Any, function: Callable[[Any], Any]) -> Any:
    return function(task)
