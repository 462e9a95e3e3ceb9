"""The arrays that the kernels of the switching Kalman filter share."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayeswatch.array_types import BoolArray, CodeArray, FloatArray, IntArray
from bayeswatch.engine.parameters import CPDHeader, PackedCPDs
from bayeswatch.engine.records import RecordArray, record_dtype
from bayeswatch.jit import inner_kernel

ByteArray = NDArray[np.uint8]

NONE, FROM_DATA = -1, -2

# The columns of `Hypotheses.links`: the record at the previous step; the record that this one was merged into;
# how many observations it predicted exactly; and from STATES on, a state per discrete slot.
PARENT, MERGED, POINT_MASS_COUNT, STATES = range(4)
# The columns of `Hypotheses.values`: the log weight; that of all records merged into this one, before and after
# resampling; and from FILTER_STATE on, the means of the continuous interface and then its covariance factor.
WEIGHT, TOTAL, RESAMPLED, FILTER_STATE = range(4)


class Requirement(IntEnum):
    """What a step must compute for a variable."""

    NOTHING = 0
    DISTRIBUTION = 1
    VALUE = 2
    """Its value in each hypothesis. The hypotheses branch on a discrete variable."""


@record_dtype
class KalmanSlot:
    """One `LaggedVariable` of a step."""

    variable: int
    lag: int
    cardinality: int
    position: int
    """A column of `links` if the slot is discrete, and otherwise a row of the `SquareRootGaussian`."""
    source: int
    """The position that has its value at the previous step, or `FROM_DATA` or `NONE`."""


class KalmanArrays(NamedTuple):
    """The model of one component."""

    stage_bounds: IntArray
    """The index at which each stage starts in `cpds`."""
    cpds: PackedCPDs
    """After the first stage, a hidden static variable has a CPD whose `value_start` is `NONE`: it keeps its value."""
    positions: IntArray
    """The `KalmanSlot.position` for each entry of `cpds.scopes`."""
    slots: RecordArray
    state_slots: IntArray
    """The continuous slots that a step receives from the previous one."""
    sources: IntArray
    """The columns of `links` that the next step receives."""
    is_static: BoolArray
    """Per variable."""
    continuous_count: int
    """The number of continuous slots."""
    noise_count: int
    """The number of continuous slots with lag 0."""


class KalmanInputs(NamedTuple):
    """A query's observations, and what to compute at each of its rows."""

    codes: CodeArray
    continuous_values: FloatArray
    likelihoods: FloatArray
    stages: IntArray
    requirements: ByteArray
    """A `Requirement` per variable and row."""
    is_end: BoolArray
    """Per row, whether no later observation is conditioned on."""
    is_forecast: BoolArray
    """Per row, whether its sequence has no observation from it on, so that moments suffice."""
    maximises: bool
    rank: int
    """The maximum number of unobserved continuous values that a step passes on."""


class Hypotheses(NamedTuple):
    """A record is one hypothesis at one step, and has a row in both arrays."""

    links: CodeArray
    values: FloatArray


class RecordSegment(NamedTuple):
    """The records of the step before `first_row`, and then of consecutive steps. `ends` delimits each step's."""

    first_row: int
    records: Hypotheses
    ends: IntArray


@inner_kernel
def get_parent_configuration(model: KalmanArrays, cpd: CPDHeader, links: CodeArray, record: int) -> int:
    """Return the joint state of the discrete parents of `cpd` in one record."""
    configuration = 0
    for entry in range(cpd.scope_start, cpd.scope_end - 1):
        configuration *= model.cpds.cardinalities[model.cpds.scopes[entry]]
        configuration += links[record, model.positions[entry]]
    return configuration


@inner_kernel
def copy_record(records: Hypotheses, source: int, destination: int) -> None:
    """Copy a record's links and weight, which are all that it has until its step is complete."""
    for column in range(records.links.shape[1]):
        records.links[destination, column] = records.links[source, column]
    records.values[destination, WEIGHT] = records.values[source, WEIGHT]
