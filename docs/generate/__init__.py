"""Writes docs/reference/ from the code. `make docs` runs it, and a test fails when a page is stale.

Each module has a `page()`, which gives the blocks of the page that bears its name.
"""

from importlib import import_module
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "reference"
NAMES = ("configuration", "commands", "api", "python", "errors", "metrics")
_WARNING = "<!-- Generated from the code by `make docs`. Change the code, not this page. -->"


def text_of(name: str) -> str:
    return "\n\n".join(filter(None, [_WARNING, *import_module(f"{__name__}.{name}").page()])) + "\n"
