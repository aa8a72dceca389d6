"""Published descriptions, from the folder that SOVA_CORPUS names. Their URLs are never contacted."""

import os
from pathlib import Path

import pytest

from sova import formats
from sova.model import json
from tests.formats import official

UNRELATED = {"animasync--wk-ai-catalog.json"}
"""Published at a catalogue's path, in a format of its author's own."""
FORMAT_OF_FOLDER = {"mcp-server-json": "mcp", "mcp-server-card": "mcp-card", "wot-td": "wot"}


@pytest.fixture(scope="module")
def files():
    if not (corpus := os.environ.get("SOVA_CORPUS")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("set SOVA_CORPUS to the folder that holds descriptions/")
    paths = sorted(Path(corpus, "descriptions").glob("*/*"))
    assert paths
    return paths


@pytest.fixture(scope="module")
def readings(files):
    return {path: formats.read(path.read_bytes()) for path in files if path.name not in UNRELATED}


def test_each_file_is_read_in_the_format_of_its_folder(readings):
    for path, found in readings.items():
        assert found[0].format == FORMAT_OF_FOLDER.get(path.parent.name, path.parent.name), path


def test_an_unrelated_file_is_refused(files):
    for path in (it for it in files if it.name in UNRELATED):
        with pytest.raises(formats.Unusable, match="in no format"):
            formats.read(path.read_bytes())


def test_each_card_that_names_an_endpoint_yields_it(readings):
    for path, [description] in ((path, it) for path, it in readings.items() if path.parent.name == "a2a"):
        card = json.decode(path.read_bytes())
        named = {it["url"] for it in (card, *card.get("supportedInterfaces", ())) if "url" in it}
        assert named <= {it.url for it in description.interfaces}, path


@pytest.mark.parametrize("target", formats.names())
def test_each_is_written_in_every_format(readings, target):
    for path, found in readings.items():
        for description in found:
            document = formats.write(description, target).document
            official.check(target, document)
            assert formats.named(formats.read_value(document)[0].format).read is formats.named(target).read, path


def test_what_is_shown_holds_no_endpoint(readings):
    for path, found in readings.items():
        for it in found:
            shown = it.shown()
            shown.extensions = ()  # Their URIs are names.
            assert not [way for way in it.interfaces if "://" in way.url and way.url.encode() in json.encode(shown)], (
                path
            )
