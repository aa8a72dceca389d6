import re

import pytest

from sova.model import json
from sova.model.description import Cost, Description, Facts, Interface, Location
from sova.model.errors import InvalidParams
from tests.formats.samples import CARD, SAMPLES, one

FACTS = Facts.read({"resources": {"gpu": 2, "battery": 80}, "location": {"region": "ward-3"}, "load": 0.5})


def test_a_merge_patch_changes_only_what_it_names():
    patch = {"resources": {"Battery": 79, "gpu": None, "beds": 4}, "location": {"country": "de"}, "load": None}
    assert FACTS.patched(patch) == Facts({"battery": 79, "beds": 4}, Location("ward-3", "DE"))
    assert FACTS.patched({}) == FACTS
    assert FACTS.resources == {"gpu": 2, "battery": 80}


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        ([], "facts must be an object"),
        ({"lode": 1}, "facts: there is no field `lode`"),
        ({"load": 50}, "facts.load: expected a number <= 1"),
        ({"load": "high"}, "facts.load: expected a number, got text"),
        ({"resources": {"battery": 101}}, "facts.resources.battery: expected a percentage"),
        ({"resources": {"gpu": True}}, "facts.resources.gpu: expected a number of GPUs"),
        ({"resources": {"memory": "16GB"}}, "facts.resources.memory: expected a number of GiB"),
        ({"resources": {"a b": 1}}, "'a b' cannot be a name"),
        ({"resources": {f"r{n}": 1 for n in range(70)}}, "at most 64"),
        ({"location": {"latitude": 1}}, "facts.location: give both"),
        ({"location": {"country": "Germany"}}, "facts.location.country: expected a two-letter code"),
        ({"cost": {"currency": "EUR"}}, "facts.cost: lacks required field `amount`"),
    ],
)
def test_a_bad_patch_names_the_field(patch, message):
    with pytest.raises(InvalidParams, match=re.escape(message)):
        FACTS.patched(patch)


def test_a_document_may_declare_facts():
    assert one(CARD | {"facts": {"load": 0.1}}).facts == Facts(load=0.1)
    assert one(CARD | {"resources": {"gpu": 1}, "location": ["not", "one"]}).facts == Facts({"gpu": 1})
    assert one(CARD | {"pricing": {"model": "free"}}).facts == Facts(cost=Cost(0))
    wrong = one(CARD | {"facts": {"load": 7}})
    assert (wrong.facts, wrong.oddities) == (None, ["facts was ignored: facts.load: expected a number <= 1.0"])


@pytest.mark.parametrize("name", [it for it in SAMPLES if it not in ("acp", "aconp")])
def test_what_is_shown_holds_no_address(name):
    document = json.decode(json.encode(SAMPLES[name]).replace(b"between", b"at HTTPS://LINGO.example:8443/x"))
    shown = one(document).shown()
    assert b"lingo.example" not in json.encode(shown).lower()
    assert (shown.name, shown.original) == ("Lingo", b"")


def test_a_bare_host_is_hidden_only_as_an_address():
    it = Description("weather", "The weather, at weather:80 or http://weather/x.", interfaces=[Interface("weather:80")])
    assert it.shown().description == "The weather, at the-agent or http://the-agent/x."
