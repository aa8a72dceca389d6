"""docs/reference/ is what the code says, and the code says what everything means."""

import re

import httpx
import pytest

from docs.generate import FOLDER, NAMES, text_of
from docs.generate.api import OWN_ADDRESSES
from sova.config import Config
from sova.home import Home
from sova.node import Node


@pytest.mark.parametrize("name", NAMES)
def test_a_page_is_not_stale(name):
    assert (FOLDER / f"{name}.md").read_text("utf-8") == text_of(name), "run `make docs`"


@pytest.mark.parametrize("name", ["configuration", "api", "errors", "metrics"])
def test_everything_has_a_meaning(name):
    """It is the last column. A setting's is the docstring under its field."""
    rows = re.findall(r"^\| \[?`.*", (FOLDER / f"{name}.md").read_text("utf-8"), re.MULTILINE)
    assert len(rows) > 30
    assert [it for it in rows if re.search(r"\|( (Its keys are|Text (or [\w ]+ )?alone is) [^|]*)? ?\|$", it)] == []


async def test_a_node_has_the_addresses_that_no_entry_point_names(tmp_path):
    config = Config.read({"listen": "127.0.0.1:0", "grpc": False})
    async with Node(config, Home(tmp_path)) as node, httpx.AsyncClient(base_url=node.url, trust_env=False) as client:
        nowhere = (await client.get("/nowhere")).text
        assert [it for it in OWN_ADDRESSES if (await client.get(it)).text == nowhere] == []
