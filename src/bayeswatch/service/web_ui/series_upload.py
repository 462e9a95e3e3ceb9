"""Anomaly detection on a time series file that is uploaded from the web UI."""

import re
from base64 import b64encode
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from bayeswatch.anomaly_detection.readings import Readings
from bayeswatch.data.series import read_series
from bayeswatch.data.tables.file_streams import PARQUET_EXTENSIONS, get_format_extension, is_compressed
from bayeswatch.errors import InvalidData, TooComplex
from bayeswatch.inference.anomalies import detect_anomalies
from bayeswatch.inference.compiled_network import compile_network
from bayeswatch.model.network import Network
from bayeswatch.plot.picture import use_style
from bayeswatch.plot.series import draw_uncaptioned_verdict

_EXTENSION_PATTERN = re.compile(r"(\.[a-z]{1,8})?\Z", re.IGNORECASE | re.ASCII)


def read_upload(content: bytes, file_name: str, options: dict[str, Any]) -> Readings:
    """Parse `content` through a temporary file, since `read_series` takes a path. Errors quote `file_name`."""
    with TemporaryDirectory(prefix="bayeswatch-") as directory:
        path = Path(directory, "readings" + _EXTENSION_PATTERN.findall(file_name[-9:])[0])
        # A few megabytes can decompress to more than the server's memory.
        if is_compressed(path) or get_format_extension(path) in PARQUET_EXTENSIONS:
            raise InvalidData(f"{file_name[:200]} is compressed; the page reads plain CSV and TSV files")
        path.write_bytes(content)
        try:
            return read_series(path, **options)
        except (InvalidData, TooComplex) as error:
            raise type(error)(str(error).replace(str(path), file_name[:200] or "the file")) from None


def build_verdict_view(net: Network, name: str, readings: Readings) -> dict[str, Any]:
    """Run the monitor of variable `name` on `readings`, as of the last reading, since an upload is historical data.

    The view's `state` is the finding that the verdict implies, so the page need not resend `readings` with each query.
    """
    as_of = None if readings.times is None or not len(readings) else readings.time_at(int(readings.times.argmax()))
    verdict, states = detect_anomalies(net, {name: readings}, as_of=as_of)[name], net.states(name)
    monitor_states = compile_network(net).monitor_states[name]
    indices = {True: (monitor_states.anomalous,), False: monitor_states.normal, None: ()}[verdict.anomalous]
    with use_style():
        data_url = "data:image/png;base64," + b64encode(draw_uncaptioned_verdict(verdict).png()).decode()
    state = states[indices[0]] if len(indices) == 1 else None
    return {"state": state, "sentence": verdict.sentence, "picture": data_url}
