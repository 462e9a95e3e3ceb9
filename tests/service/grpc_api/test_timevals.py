import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bayeswatch.formats.wire.messages import Query
from bayeswatch.service.grpc_api.timevals import read_timevals


def build_series(pairs, var_num=300):
    return Query().timeseries.add(var_num=var_num, timevals=[{"val": v, "interval": i} for v, i in pairs])


@given(st.lists(st.tuples(st.sampled_from([0, -0.0, 0.1, 72.4, -3e7, np.nan]), st.sampled_from([0, 0.5, 60, -7]))))
def test_values_and_times_round_trip(pairs):
    times, time, last = [], 0, 1
    for _, interval in pairs:
        last = interval or last
        times.append(time := time + last)
    readings = read_timevals(build_series(pairs))
    np.testing.assert_array_equal(readings.values, [value for value, _ in pairs])
    assert readings.times.tolist() == times


def test_fields_of_a_later_protocol_are_ignored():
    series = build_series([(1, 2), (3, 0)])
    for message in (series, series.timevals[0]):
        message.MergeFromString(b"\x7a\x03new" + b"\x10\x07")
    readings = read_timevals(series)
    assert (readings.values.tolist(), readings.times.tolist()) == ([1, 3], [2, 4])


def test_only_copies_of_a_reading_get_one_time():
    times = np.random.default_rng(0).uniform(0.5, 500, 200).cumsum()
    intervals = np.diff(np.concatenate([times, times, times[-1:] + 0.2]), prepend=0)
    actual = read_timevals(build_series((70, interval) for interval in intervals)).times
    assert actual[:200].tolist() == actual[200:400].tolist()
    assert len(set(actual)) == 201
