"""The web UI: its static files, and the view models that the server computes for it."""

from pathlib import Path

STATIC_DIRECTORY = Path(__file__).with_name("static")
