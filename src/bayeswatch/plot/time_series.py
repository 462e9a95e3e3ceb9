"""Pictures of posteriors over time, from the frame that `track` returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import StepPatch
from matplotlib.ticker import PercentFormatter

from bayeswatch.array_types import FloatArray, IntArray
from bayeswatch.errors import InvalidData, TooComplex
from bayeswatch.plot.labels import truncate_text
from bayeswatch.plot.picture import BLUE, PALE_BLUE, Picture

_COLOURS = (BLUE, "#e69f00", "#009e73", "#dfe6ee")
_MAX_LABELS = 11
_MAX_PANELS = 24
_MAX_POINTS = 2_000


def draw_time_series(frame: Any) -> Picture:
    discrete, continuous = _group_columns(frame)
    if not (count := len(discrete) + len(continuous)) or not len(frame):
        raise InvalidData("to be drawn, a frame needs rows, and the columns that track gives: 'v=state' or 'v.mean'")
    if count > _MAX_PANELS:
        raise TooComplex(f"the frame has {count} variables, and a picture holds {_MAX_PANELS}; choose fewer targets")
    figure = Figure((9, 1.9 * count + 0.6), layout="constrained")
    panels = figure.subplots(count, sharex=True, squeeze=False)[:, 0]
    starts = np.arange(0, len(frame), bin_size := -(-len(frame) // _MAX_POINTS))
    row_labels = _get_row_labels(frame)
    first = row_labels[0] if row_labels.dtype.kind in "iu" and (np.diff(row_labels) == 1).all() else 0
    edges = first + np.append(starts, len(frame)) - 0.5
    for axes, name in zip(panels, [*discrete, *continuous], strict=True):
        axes.set_title(truncate_text(name, 12, 500))
        if name in discrete:
            render = _draw_stack if len(discrete[name]) <= len(_COLOURS) else _draw_heatmap
            render(axes, discrete[name], starts, edges)
        else:
            _draw_band(axes, *continuous[name], starts, edges)
    panels[-1].set(xlim=(edges[0], edges[-1]), xlabel="step" + (f" (means of {bin_size:,})" if bin_size > 1 else ""))
    panels[-1].locator_params("x", integer=True)
    if row_labels.dtype.kind == "M":
        days = row_labels.astype("datetime64[D]")
        dates = days if (days == row_labels).all() else row_labels.astype("datetime64[s]")
        panels[-1].locator_params("x", nbins=6)
        panels[-1].xaxis.set_major_formatter(lambda x, _: str(dates[int(x) % len(dates)]).replace("T", "\n"))
    return Picture(figure)


def _get_row_labels(frame: Any) -> Any:
    """Return the frame's step numbers or its index, with dates in local time."""
    if "step" in _get_column_names(frame):
        return np.asarray(frame["step"])
    if not hasattr(frame, "index"):
        return np.arange(len(frame))
    return np.asarray(frame.index.tz_localize(None) if hasattr(frame.index, "tz") else frame.index)


def _get_column_names(frame: Any) -> list[str]:
    return [name for name in getattr(frame, "column_names", frame.columns) if isinstance(name, str)]


def _group_columns(frame: Any) -> tuple[dict[str, dict[str, FloatArray]], dict[str, tuple[FloatArray, FloatArray]]]:
    def read_column(name: str) -> FloatArray:
        try:
            return np.asarray(frame[name], np.float64)
        except TypeError, ValueError:
            raise InvalidData(f"the column {name!r} cannot be drawn, as it is not numeric") from None

    names = _get_column_names(frame)
    if "step" in names and (np.diff(read_column("step")) != 1).any():
        raise InvalidData("the frame's steps do not follow each other; draw the rows of one sequence at a time")
    discrete, continuous = dict[str, dict[str, FloatArray]](), {}
    keys = names[: names.index("step") + 1] if "step" in names else []
    for name in names:
        stem, _, suffix = name.rpartition(".")
        if suffix in ("mean", "sd") and {f"{stem}.mean", f"{stem}.sd"}.issubset(names):
            continuous[stem] = read_column(f"{stem}.mean"), read_column(f"{stem}.sd")
        elif "=" in name:
            variable, _, state = name.partition("=")
            discrete.setdefault(variable, {})[state] = read_column(name)
        elif name not in keys and np.asarray(frame[name]).dtype.kind == "f":
            continuous[name] = read_column(name), np.zeros(len(frame))  # A quantity.
    return discrete, continuous


def _average_bins(values: FloatArray, starts: IntArray) -> FloatArray:
    return np.asarray(np.add.reduceat(values, starts) / np.diff(starts, append=len(values)))


def _draw_stack(axes: Axes, states: Mapping[str, FloatArray], starts: IntArray, edges: FloatArray) -> None:
    """Draw a stacked area chart, with the first state at the bottom, where it is easiest to read."""
    lower, bands = np.zeros(len(starts)), []
    colours = (*_COLOURS[: len(states) - 1], _COLOURS[-1])
    for probabilities, colour in zip(states.values(), colours, strict=True):
        upper = lower + np.nan_to_num(_average_bins(probabilities, starts))
        # `axes.stairs` would iterate over every segment in Python to compute limits that are already known.
        band = StepPatch(upper, edges, baseline=lower, color=colour, linewidth=0)  # type: ignore[arg-type]
        bands.append(axes.add_artist(band))
        lower = upper
    axes.set(ylim=(0, 1), yticks=(0, 0.5, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    labels = [truncate_text(state, 9, 130) for state in states]
    axes.legend(bands, labels, reverse=True, loc="center left", bbox_to_anchor=(1, 0.5), labelspacing=0.2)


def _draw_heatmap(axes: Axes, states: Mapping[str, FloatArray], starts: IntArray, edges: FloatArray) -> None:
    """Draw one row per state, darker where it is more probable, for more states than distinguishable colours."""
    rows = np.array([_average_bins(probabilities, starts) for probabilities in states.values()])
    extent = edges[0], edges[-1], -0.5, len(states) - 0.5
    image = axes.imshow(rows, "Blues", aspect="auto", interpolation="nearest", vmin=0, origin="lower", extent=extent)
    stride = -(-len(states) // _MAX_LABELS)
    axes.set_yticks(range(0, len(states), stride), [truncate_text(state, 8, 130) for state in states][::stride], size=8)
    axes.figure.colorbar(image, axes.inset_axes((1.02, 0, 0.015, 1)), format=PercentFormatter(1, 0))


def _draw_band(axes: Axes, mean: FloatArray, sd: FloatArray, starts: IntArray, edges: FloatArray) -> None:
    steps, mean, sd = (edges[1:] + edges[:-1]) / 2, _average_bins(mean, starts), _average_bins(sd, starts)
    axes.plot(steps, mean, ".-" if len(steps) <= 60 else "-", color=BLUE, linewidth=1.3, label="mean")
    if sd.any():
        axes.fill_between(steps, mean - 2 * sd, mean + 2 * sd, color=PALE_BLUE, alpha=0.6, linewidth=0, label="± 2 sd")
        axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    axes.grid(axis="y")
