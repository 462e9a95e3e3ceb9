"""Parsing of large JSON requests."""

import json

import pytest

from bayeswatch.operations.table import OPERATIONS
from bayeswatch.progress import run_in_scope
from bayeswatch.service.admission_control import Cancelled
from bayeswatch.service.api.request_decoding import decode_arguments, parse_request
from bayeswatch.service.api.requests import build_request_model
from bayeswatch.service.errors import NotJson

QUERY = OPERATIONS["query"]


def parse_query(content):
    return parse_request(build_request_model(QUERY), content)


def test_a_long_series_is_decoded_completely():
    values, times = [None, *range(100_000)], list(range(100_001))
    content = json.dumps({"series": {"pulse": {"values": values, "times": times}}}).encode("utf-8-sig")
    readings = decode_arguments(QUERY, parse_query(content))["series"]["pulse"]
    assert (readings.values[1:].tolist(), readings.times.tolist()) == (values[1:], times)


@pytest.mark.parametrize("suffix", [b"]}", b",1]}", b"1", b"\xff]}", b"[" * 10_000], ids=len)
def test_a_long_request_with_invalid_json_is_rejected(suffix):
    with pytest.raises(NotJson):
        parse_query(b'{"targets": [' + b'"a",' * 100_000 + suffix)


def test_parsing_a_long_request_can_be_cancelled():
    class CancelledScope:
        def acquire_compute_slot(self):
            raise Cancelled

    with pytest.raises(Cancelled):
        run_in_scope(CancelledScope(), lambda: parse_query(json.dumps([0] * 200_000).encode()))
