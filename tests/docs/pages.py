"""The manual's pages, and the blocks of code in them."""

import re
import textwrap
from typing import NamedTuple

from tests.peers.processes import ROOT

PAGES = {
    path: path.read_text("utf-8")
    for path in (ROOT / "README.md", ROOT / "SECURITY.md", *sorted(ROOT.glob("docs/**/*.md")))
}
_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$|<!-- test: (.*?) -->", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    language: str
    code: str
    line: int


def blocks(text):
    """`<!-- test: COMMAND -->` counts as shell. It does what the page tells its reader in words."""
    for it in _BLOCK.finditer(text):
        line = text.count("\n", 0, it.start()) + 1
        yield Block("sh", it[3], line) if it[3] else Block(it[1], textwrap.dedent(it[2]), line)


def prose(text):
    return _BLOCK.sub("", text)


def every(language):
    """By where each stands."""
    found = ((page, it) for page, text in PAGES.items() for it in blocks(text))
    return {f"{page.relative_to(ROOT)}:{it.line}": it.code for page, it in found if it.language == language}


CONFIGS = {place: it for place, it in every("yaml").items() if "write-a-protocol" not in place}
"""That page's needs its plug-in, with which test_examples.py serves it."""
EXAMPLES = list(CONFIGS.values())
