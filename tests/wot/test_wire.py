import json
import random

import pytest
from yarl import URL

from sova import formats
from sova.formats.reader import Unusable
from sova.model.errors import InvalidParams
from sova.protocols.wot.wire.description import Places, describe
from sova.protocols.wot.wire.forms import read_thing
from sova.protocols.wot.wire.template import expand
from tests.peers.things import validate
from tests.wot.harness import at, td

VARIABLES = {"var": "value", "hello": "Hello World!", "path": "foo/bar", "x": 1024, "y": 768, "list": ["red", "green"]}
OFFERS = {
    "actions": {
        "bare": {"input": {"type": "integer"}, "uriVariables": {"input": {"type": "string"}}, **at("a{?input}")},
        "whole": {
            "input": {"type": "object", "properties": {"a": {"type": "string"}}},
            "uriVariables": {"b": {}},
            **at("b{?b}"),
        },
        "talk": at("c"),
    },
    "properties": {"bare": {"type": "number", "readOnly": True, "observable": True, **at("d")}},
    "events": {"bare": {"data": {"type": "string"}, **at("e")}},
}


@pytest.mark.parametrize(
    ("template", "expanded"),
    {
        "/{hello}": "/Hello%20World%21",
        "/{+path}/here": "/foo/bar/here",
        "/map?{x,y}": "/map?1024,768",
        "/X{.var}{/var,x}": "/X.value/value/1024",
        "/{;x,y}{?x,undefined,list}": "/;x=1024;y=768?x=1024&list=red,green",
        "/?fixed=yes{&list*}": "/?fixed=yes&list=red&list=green",
        "/{var:3}{?undefined}": "/val",
    }.items(),
)
def test_a_template_expands_as_rfc_6570_says(template, expanded):
    assert expand(template, VARIABLES) == expanded


def test_no_variable_leads_out_of_its_form():
    chance, made = random.Random(1), 0
    for href in ("/a/{v}/z", "/a{/v}", "/a/{+v}", "/a/z{?v}", "http://thing{+v}", "http://thing{.v}"):
        document = json.dumps(td(actions={"go": at(href)})).encode()
        [form] = read_thing(document, URL("http://thing/td"), lambda it: it).skills["go"].forms["invokeaction"]
        for _ in range(300):
            try:
                url = form.url({"v": "".join(chance.choices([*"./\\@:?#&a \n", "%2e", "%2F"], k=chance.randrange(5)))})
            except InvalidParams:
                continue
            made += 1
            assert (url.host, url.port, url.user) == ("thing", 80, None)
            assert href.startswith("http") or url.raw_path.startswith("/a/")
            assert url.query.keys() <= {"v"}
    assert made > 500


def test_a_things_offers_keep_their_shapes_through_sova():
    [about] = formats.read(json.dumps(td(**OFFERS)).encode())
    assert [it.id for it in about.skills] == ["bare", "whole", "talk", "property:bare", "event:bare"]
    served = validate(describe("x", about.shown(), Places("http://sova/agents/x", ()), is_thing=True))
    assert served["actions"].pop("sova.talk")
    for kind, offers in OFFERS.items():
        for name, offer in offers.items():
            ours = served[kind][name]
            assert {it: ours[it] for it in offer if it != "forms"} == {it: offer[it] for it in offer if it != "forms"}


def test_a_damaged_description_is_read_or_refused():
    chance, read = random.Random(2), 0
    junk = [None, 3, "", "{", "//[", "http://:x", "coap://", "ws://a b/", [], [None], {}, {"type": []}, True, "a\r\nb"]

    def damaged(value):
        if chance.random() < 0.04:
            return chance.choice(junk)
        if type(value) is dict:
            return {key: damaged(it) for key, it in value.items()}
        return list(map(damaged, value)) if type(value) is list else value

    for _ in range(300):
        document = json.dumps(damaged(td(base="http://thing/", **OFFERS))).encode()
        try:
            thing = read_thing(document, URL("http://thing/td"), lambda it: it, moved=chance.random() < 0.5)
        except Unusable:
            continue
        read += 1
        served = describe("x", thing.description.shown(), Places("http://sova/agents/x", ()), is_thing=True)
        if read % 10 == 0:
            validate(served)
    assert read > 200


def test_a_form_whose_host_cannot_be_one_costs_the_thing_no_other():
    offer = {"forms": [{"href": "http://a\0b/go"}, {"href": "go"}]}
    thing = read_thing(json.dumps(td(actions={"go": offer})).encode(), URL("http://thing/td"), lambda it: it)
    assert [it.origin.host for it in thing.skills["go"].forms["invokeaction"]] == ["thing"]
