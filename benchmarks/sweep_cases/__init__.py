"""The cases of the `sweep` topic, one module per area. Their inputs are generated, and no target uses them."""

from collections.abc import Callable
from typing import NamedTuple

Workload = Callable[[], object]


class SweepCase(NamedTuple):
    name: str
    dimension: str
    sizes: tuple[int, ...]
    prepare: Callable[[int], Workload]


CASES: list[SweepCase] = []


def register_case(
    name: str, dimension: str, *sizes: int
) -> Callable[[Callable[[int], Workload]], Callable[[int], Workload]]:
    """Register a function that takes a size and returns the workload to time, at each of `sizes` and at ten times it.

    `name` starts with the public function, or with `bayeswatch COMMAND`, and the kind of input follows a comma.
    `dimension` is the quantity that the size counts.
    """

    def register(prepare: Callable[[int], Workload]) -> Callable[[int], Workload]:
        CASES.append(SweepCase(name, dimension, sizes, prepare))
        return prepare

    return register
