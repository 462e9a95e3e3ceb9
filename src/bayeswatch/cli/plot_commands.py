"""The commands that show a network: as a picture, and as a web page."""

from pathlib import Path
from threading import Thread
from typing import Annotated, Any
from urllib.parse import urlencode
lazy import webbrowser

from typer import Option

import bayeswatch as bw
from bayeswatch.cli import options
from bayeswatch.cli.evidence_parsing import parse_evidence, parse_target, use_target_state_syntax
from bayeswatch.cli.options import Repeated
from bayeswatch.cli.output import print_stdout
from bayeswatch.cli.series_options import SeriesOptions
from bayeswatch.errors import InvalidEvidence
lazy from bayeswatch.plot.picture import get_picture_format
lazy from bayeswatch.plot.posterior_cards import to_static_network
lazy from bayeswatch.service.shutdown import wait_for_stop_signal

_OPTIONS_BY_MODE = {
    "explain": ("evidence", "series"),
    "anomalies": ("series",),
    "against": ("focus", "depth"),
    "with": (),
    "track": ("focus",),
}
_TRACK_READ_OPTIONS = (*options.TextFormatOptions._fields, "time_format")


@options.expand_option_groups
@use_target_state_syntax()
def draw_network(
    network: options.NetworkFile,
    output: Annotated[Path, Option("--output", "-o", help="The picture: a .svg, .png or .pdf file.")],
    evidence: options.EvidenceOption = None,
    do: options.InterventionOption = None,
    focus: Annotated[Repeated, Option(metavar="VARIABLE", help="Draw only it and its ancestors.")] = None,
    depth: Annotated[int | None, Option(min=0, help="With --focus, how many levels of ancestors.")] = None,
    beliefs: Annotated[bool, Option(help="Draw a bar for each state.")] = True,
    steps: Annotated[int, Option(min=1, help="How many steps of a dynamic network.")] = 3,
    explain: Annotated[Repeated, Option(metavar="TARGET[=STATE]", help="Draw its causes.")] = None,
    anomalies: Annotated[bool, Option("--anomalies", help="Draw the readings of --series instead.")] = False,
    against: Annotated[str | None, Option(metavar="NETWORK", help="Draw how its arcs differ instead.")] = None,
    strengths: Annotated[Repeated, Option("--with", metavar="NETWORK", help="Draw arc strengths across these.")] = None,
    track: Annotated[Path | None, Option(metavar="DATA", help="Draw the posteriors at its steps instead.")] = None,
    *,
    series_options: SeriesOptions,
    as_of: options.AsOf = None,
    repair: options.Repair = False,
) -> None:
    """Draw a network with its posteriors, or an explanation, a series, a comparison or tracked posteriors."""
    get_picture_format(output)
    modes = {"explain": explain, "anomalies": anomalies, "against": against, "with": strengths, "track": track}
    inputs = {"evidence": evidence, "series": series_options.series, "do": do, "focus": focus}
    _check_mode_options(modes, inputs | {"depth": depth is not None})
    loaded: Any = options.load_network(network, repair)
    net = to_static_network(loaded, steps)
    findings, readings = parse_evidence(net, evidence), series_options.read_files(net)
    if explain:
        targets = dict(parse_target(net, target) for target in explain)
        picture = bw.draw(bw.explain(net, targets, findings, series=readings, as_of=as_of))
    elif anomalies:
        picture = bw.draw(bw.detect_anomalies(net, readings, as_of=as_of))
    elif against:
        picture = bw.draw(loaded, against=options.load_network(against, repair), focus=focus, depth=depth)
    elif strengths:
        graphs = [options.load_network(path, repair).graph for path in strengths]
        picture = bw.draw(bw.arc_strengths([loaded.graph, *graphs]))
    elif track:
        read_options = {name: getattr(series_options, name) for name in _TRACK_READ_OPTIONS}
        picture = bw.draw(bw.track(loaded, track, focus, **read_options))
    else:
        layout = {"focus": focus, "depth": depth, "beliefs": beliefs, "steps": steps}
        picture = bw.draw(loaded, findings, series=readings, as_of=as_of, do=parse_evidence(net, do), **layout)
    picture.save(output)


def view_network(
    network: options.NetworkFile,
    port: Annotated[int, Option(min=0, max=65535, help="The port on 127.0.0.1; 0 picks a free one.")] = 0,
    browser: Annotated[bool, Option(help="Open the page in your browser.")] = True,
    repair: options.Repair = False,
) -> None:
    """Explore a network on a web page that only this computer can reach, until Ctrl-C."""
    net = options.load_network(network, repair)
    with bw.Server(port=None, http_port=port, warm=False, repair=repair) as server:
        address = f"{server.url}/#{urlencode({'network': server.add(net), 'name': Path(network).name})}"
        if browser:
            # Opening a browser that runs in the terminal does not return until it is closed.
            Thread(target=webbrowser.open, args=[address], daemon=True).start()
        wait_for_stop_signal(lambda: print_stdout(f"The page is at {address}\nPress Ctrl-C to stop."))


def _check_mode_options(modes: dict[str, Any], inputs: dict[str, Any]) -> None:
    """Raise if several `modes` are set, or one of `inputs` that the selected mode would ignore."""
    selected = [mode for mode, value in modes.items() if value]
    if len(selected) > 1:
        raise InvalidEvidence(f"--{selected[0]} and --{selected[1]} make different pictures; give one of them")
    for mode in selected:
        if unused := [name for name, value in inputs.items() if value and name not in _OPTIONS_BY_MODE[mode]]:
            raise InvalidEvidence(f"--{unused[0]} has no effect on the picture that --{mode} makes; omit it")
