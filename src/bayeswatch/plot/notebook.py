"""The automatic display of networks and results in a notebook."""

from base64 import b64encode
from typing import Any

from bayeswatch.errors import BayeswatchError
from bayeswatch.plot.dispatch import draw, find_renderer

# An automatic picture must be fast to draw, and readable at the width of a page.
_MAX_POSTERIOR_CARDS = 40
_MAX_VARIABLES = 120


def build_mime_bundle(subject: Any) -> dict[str, str]:
    """Return the picture by MIME type, or an empty bundle, for which the notebook shows the table or the text."""
    variable_count = len(getattr(subject, "nodes", None) or getattr(subject, "variables", ()))
    is_network, render_table = hasattr(subject, "variables"), getattr(subject, "_repr_html_", None)
    too_many_cards = hasattr(subject, "keys") and len(subject) > _MAX_POSTERIOR_CARDS
    if variable_count > _MAX_VARIABLES or too_many_cards or find_renderer(subject) is None:
        return {}
    try:
        svg = (draw(subject, beliefs=variable_count <= _MAX_POSTERIOR_CARDS) if is_network else draw(subject)).svg()
    except BayeswatchError:
        return {}
    if render_table is None:
        return {"image/svg+xml": svg}
    # Notebooks prefer HTML to an image, so the table would hide the picture.
    source = f"data:image/svg+xml;base64,{b64encode(svg.encode()).decode()}"
    image = f'<img alt="A picture of the table below" src="{source}">'
    return {"text/html": f"{image}<details><summary>As a table</summary>{render_table()}</details>"}
