"""Factor chains that add one parent per factor (parent divorcing), so that their size is linear in the parents.

A step is a table shaped `(input states, parent states, output states)`. Its output is the next step's input, and the
first step has a single input state.
"""

from collections.abc import Sequence

import numpy as np

from bayeswatch.array_types import FloatArray
from bayeswatch.model.distributions.base import Factor
from bayeswatch.model.network import check_network_size


def link_steps(steps: Sequence[FloatArray], sources: Sequence[int], first_output: int) -> list[Factor]:
    """Return `steps` as factors, each reading its entry of `sources` and the output of the previous one.

    `sources` and `first_output`, which is the output of the first factor, are indices as in `Factor.inputs`.
    """
    later = (Factor((first_output + index - 1, sources[index]), steps[index]) for index in range(1, len(steps)))
    return [Factor((sources[0],), steps[0][0]), *later]


def build_noisy_max_chain(effects: Sequence[FloatArray], leak: FloatArray) -> list[FloatArray]:
    """Return the steps of a noisy-MAX, whose output is the lowest state index that `leak` or any parent causes.

    Each of `effects` has a row per state of its parent. A row, like `leak`, is a distribution over the output states.
    """
    state_count = len(leak)
    check_network_size(1, sum(state_count * effect.size for effect in effects))
    carried, state = np.arange(state_count)[:, None, None], np.arange(state_count)
    steps = []
    for effect in effects:
        tail_probabilities = np.cumsum(effect[:, ::-1], axis=1)[:, ::-1]
        steps.append(np.where(state < carried, effect, np.where(state == carried, tail_probabilities, 0.0)))
    steps[0] = np.tensordot(leak, steps[0], 1)[None]
    return steps


def build_first_match_chain(masks: Sequence[np.ndarray], outcomes: Sequence[int], state_count: int) -> list[FloatArray]:
    """Return steps that output the lowest of `outcomes` whose parent is in its mask, or else the last state."""
    check_network_size(1, state_count * state_count)
    states = np.eye(state_count)
    effects = [states[np.where(mask, outcome, -1)] for mask, outcome in zip(masks, outcomes, strict=True)]
    return build_noisy_max_chain(effects, states[-1])


def link_parent_steps(steps: Sequence[FloatArray]) -> tuple[Factor, ...]:
    """Return the factors of a chain that has one step per parent, in order."""
    return tuple(link_steps(steps, range(len(steps)), len(steps)))
