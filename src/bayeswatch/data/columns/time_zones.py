"""Parsing the UTC offset or time zone at the end of a timestamp."""

import re
from typing import Any
from zoneinfo import available_timezones

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd
lazy import pyarrow.compute as pc

from bayeswatch.array_types import FloatArray

_ZONE_HOURS = {"Z": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_ZONE_HOURS |= {"EST": -5, "EDT": -4, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}
"""CST, BST and IST are absent because each abbreviates several zones."""
_OFFSET = r"(?:UTC|GMT)? ?([-+−])([01]?\d):?([0-5]\d)?"
ZONE_PATTERN = rf"(?:(?:UTC|GMT)? ?[-+−]\d\d?(?::?\d\d)?|{'|'.join(_ZONE_HOURS)}|[A-Z][a-z]+/[A-Z][A-Za-z_/-]+)"
SPACE_PATTERN = "[ \xa0\u202f]"
AM_PM_PATTERN = r"[AaPp]\.? ?[Mm]\.?"
# A zone follows a time of day. JavaScript and Java add its name in brackets, and `date` adds the year.
_ZONE_SUFFIX = (
    rf"(?P<clock>(?::\d\d|T\d{{4,6}})(?:[.,]\d+)?(?:{SPACE_PATTERN}?{AM_PM_PATTERN})?) ?(?P<zone>{ZONE_PATTERN})"
    r"(?: \(.*\)|\[.*\])?(?P<year> \d{4})?$"
)


def split_zones(texts: Any) -> tuple[Any, Any]:
    """Return `texts` without their zones, and the zones, which are None if no text has one."""
    has_zone = pc.match_substring_regex(texts, _ZONE_SUFFIX)
    if not pc.any(has_zone).as_py():
        return texts, None
    # Most columns end in a few distinct zones of one length, which slicing separates ten times faster than a regex.
    first_text = texts.drop_null()[:1]
    first_zone = pc.struct_field(pc.extract_regex(first_text, _ZONE_SUFFIX), "zone")[0].as_py() or ""
    if pc.all(has_zone).as_py() and first_text[0].as_py().endswith(first_zone):
        zones = pc.utf8_slice_codeunits(texts, -len(first_zone))
        if all(zone[0] in "+-" or zone == first_zone == "Z" for zone in zones.unique().drop_null().to_pylist()):
            return pc.utf8_rtrim_whitespace(pc.utf8_slice_codeunits(texts, 0, -len(first_zone))), zones
    zones = pc.struct_field(pc.extract_regex(texts, _ZONE_SUFFIX), "zone")
    return pc.replace_substring_regex(texts, _ZONE_SUFFIX, r"\1\3"), zones


def compute_offsets(zones: Any, local_times: NDArray[Any]) -> FloatArray:
    """Return seconds east of UTC, with NaN for an unknown zone and for a local time that its zone skips or repeats."""
    encoded = zones.dictionary_encode()
    zone_names, codes = encoded.dictionary.to_pylist(), np.asarray(encoded.indices.fill_null(0))
    offsets = np.array(list(map(_parse_offset, zone_names)))[codes]
    region_names = {name for name in zone_names if "/" in name and local_times.dtype.kind == "M"}
    for name in region_names and region_names & available_timezones():
        rows = codes == zone_names.index(name)
        zoned = pd.DatetimeIndex(local_times[rows]).tz_localize(name, ambiguous="NaT", nonexistent="NaT")
        offsets[rows] = (local_times[rows] - zoned.tz_convert(None).to_numpy()) / np.timedelta64(1, "s")
    return offsets


def _parse_offset(zone: str) -> float:
    if match := re.fullmatch(_OFFSET, zone):
        return (1 if match[1] == "+" else -1) * (3600 * int(match[2]) + 60 * int(match[3] or 0))
    return 3600 * _ZONE_HOURS.get(zone, np.nan)
