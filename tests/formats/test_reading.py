import re
from pathlib import Path

import jsonschema
import pytest
from msgspec.structs import replace

from sova import formats
from sova.formats.reader import Node
from sova.formats.schemas import References
from sova.model import json
from sova.model.description import Authentication, Interface, Link, Package
from tests.formats.samples import ABOUT, CARD, GIVES, SAMPLES, SERVER, TAKES, URL, one, read

NO_ENDPOINT = ("acp", "aconp", "agents-json")
WITH_SCHEMAS = ("anp", "wot", "aconp", "agent-directory", "aidip", "agents-json", "openapi")


def substance(description):
    return replace(description, original=b"", unread=(), oddities=())


@pytest.mark.parametrize("name", SAMPLES)
def test_each_format_is_known_by_its_content(name):
    data = json.encode(SAMPLES[name])
    [it] = formats.read(data)
    assert (it.format, it.name, it.original, it.oddities) == (name, "Lingo", data, ())
    assert [way.url for way in it.interfaces] == ([] if name in NO_ENDPOINT else [URL])
    assert it.description == ("" if name == "api-catalog" else ABOUT)


@pytest.mark.parametrize("name", WITH_SCHEMAS)
def test_schemas_stand_alone(name):
    skill = one(SAMPLES[name]).skills[0]
    assert (skill.input_schema, skill.output_schema) == (TAKES, GIVES)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_bom_line_ends_and_the_case_of_names_change_nothing(name):
    document = SAMPLES[name]
    text = json.encode({key.upper(): value for key, value in document.items() if key != "components"}).decode()
    if "components" in document:  # A reference must match exactly.
        text = f'{text[:-1]},"components":{json.encode(document["components"]).decode()}}}'
    [it] = formats.read(b"\xef\xbb\xbf\r\n" + text.replace('",', '",\r\n').encode())
    assert substance(it) == substance(one(document))


@pytest.mark.parametrize(
    ("fields", "expected", "oddity"),
    [
        ({"url": URL}, Interface(URL, "a2a", "JSONRPC"), None),
        ({"url": URL, "protocolVersion": 0.3}, Interface(URL, "a2a", "JSONRPC", "0.3"), "protocolVersion is a number"),
        ({"url": URL, "preferredTransport": "rest"}, Interface(URL, "a2a", "HTTP+JSON"), "preferredTransport is"),
        ({"endpoints": [{"url": URL}]}, Interface(URL, "a2a", "JSONRPC"), "endpoints is not a field"),
        ({"endpoints": [URL]}, Interface(URL, "a2a", "JSONRPC"), "endpoints is not a field"),
        ({"url": URL, "preferredTransport": "streamable-http"}, Interface(URL, "mcp", "streamable-http"), "preferred"),
    ],
)
def test_cards_of_every_age_yield_their_endpoint(fields, expected, oddity):
    it = one({key: value for key, value in CARD.items() if key != "supportedInterfaces"} | fields)
    assert it.interfaces == [expected]
    assert [note[: len(oddity)] for note in it.oddities] == ([oddity] if oddity else [])


def test_an_untidy_card_is_taken_with_its_oddities():
    it = one(CARD | {"version": 2, "skills": [{"id": "a", "name": "A", "description": "B", "tags": "x"}, 7]})
    assert (it.version, [skill.tags for skill in it.skills]) == ("2", [["x"]])
    assert sorted(it.oddities) == [
        "skills[0].tags is text, and was read as a list of one",
        "skills[1] is not an object, and was ignored",
        "version is a number, and was read as text",
    ]


def test_credentials_are_hinted_at():
    key = Authentication("apikey", "X-Key", "header")
    assert one(CARD).authentication == one(SERVER).authentication == [key]
    old = one(CARD | {"securitySchemes": None, "authentication": {"schemes": ["Bearer", "none"]}})
    assert old.authentication == [Authentication("bearer")]


def test_server_json_from_before_the_release():
    package = {"registry_name": "npm", "name": "lingo", "version": "1.0.0"}
    it = one({"name": "a.b/lingo", "description": ABOUT, "version_detail": {"version": "3"}, "packages": [package]})
    assert (it.version, it.packages) == ("3", [Package("npm", "lingo", "1.0.0", "stdio")])


def test_anp_as_json_ld():
    interface = {"@type": "ad:BookingInterface", "protocol": "YAML", "url": URL, "description": "Books rooms."}
    it = one({"@type": "ad:AgentDescription", "name": "Inn", "ad:interfaces": [interface]})
    assert (it.format, it.links, it.skills[0].description) == ("anp", [Link(URL, "application/yaml")], "Books rooms.")


def test_oasf_classes_are_skills_unless_a_module_has_better():
    assert one(SAMPLES["oasf"]).tags == ["language translation"]
    [skill] = one(SAMPLES["oasf"] | {"modules": [], "skills": [{"id": 104}]}).skills
    assert (skill.name, skill.tags) == ("language translation", ["language processing"])


def test_one_bad_entry_costs_a_catalogue_no_other():
    entries = [{"identifier": f"urn:air:a.example:{name}", "type": "a/b", "url": URL} for name in ("one", "two")]
    first, second = read({"entries": [entries[0], {"url": URL}, {"data": {"entries": entries[1:]}}]})
    assert (first.name, second.name) == ("one", "two")
    assert first.oddities == ["an entry was skipped: entries[1].displayName is required"]
    assert json.decode(second.original) == entries[1]


@pytest.mark.parametrize(
    "listing",
    [[CARD, SERVER], {"agents": [CARD, SERVER], "total": 2}, {"servers": [CARD, {"server": SERVER, "_meta": {}}]}],
)
def test_the_lists_of_directories(listing):
    assert [(it.format, it.name) for it in read(listing)] == [("a2a", "Lingo"), ("mcp", "Lingo")]


def test_yaml_with_anchors_dates_and_numbered_keys():
    [it] = formats.read(
        b"\xef\xbb\xbf---\r\nswagger: '2.0'\r\nhost: lingo.example\r\nbasePath: /agent\r\n"
        b"info: {title: Lingo, version: 2026-01-01}\r\n"
        b"x-common: &common {summary: Translate, responses: {200: {schema: {type: string}}}}\r\n"
        b"paths:\r\n  /t:\r\n    get:\r\n      <<: *common\r\n"
    )
    assert (it.version, it.interfaces, it.oddities) == ("2026-01-01", [Interface(URL, "http")], ())
    assert [(skill.id, skill.name, skill.output_schema) for skill in it.skills] == [("GET /t", "Translate", GIVES)]


def test_the_docs_name_every_format_and_their_example_runs():
    page = (Path(__file__).parents[2] / "docs/formats.md").read_text("utf-8")
    assert [name for name in formats.names() if f"`{name}`" not in page] == []
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names := {})
    assert names["document"]["name"] == names["public"].name == "Echo"


def test_a_version_in_yaml_keeps_its_last_zero():
    assert formats.read(b"name: Lingo\nversion: 1.10")[0].version == "1.10"


def test_references_that_loop_or_multiply_are_cut():
    levels = {f"s{n}": {"allOf": [{"$ref": f"#/components/schemas/s{n + 1}"}] * 9} for n in range(12)}
    levels["s12"] = {"$ref": "#/components/schemas/s0"}
    it = one(SAMPLES["openapi"] | {"components": {"schemas": levels | {"Ask": levels["s0"]}}})
    assert len(json.encode(it)) < 4_000_000
    assert "expand too far" in "".join(it.oddities)


@pytest.mark.parametrize("wrappers", range(2))
def test_a_schema_that_is_too_deep_is_cut_with_an_oddity_and_still_allows_what_it_did(wrappers):
    schema = value = {}
    for _ in range(25):
        fields = {"kind": {"enum": ["a"]}, "properties": schema}
        schema = {"type": ["object"], "properties": fields, "additionalProperties": False}
        value = {"kind": "a", "properties": value}
    for _ in range(wrappers):
        schema, value = {"items": schema}, [value]
    document = Node(schema)
    jsonschema.validate(value, References(document).inlined(schema))
    assert "deeper than 40 levels" in "".join(document.oddities)


ALIASES = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(30))
REFUSALS = {
    "the document is empty": b" \n",
    "is not a JSON or YAML object": b"just some words",
    "is not valid JSON: trailing comma in object (line 2)": b'{\n"name": "Lingo",}',
    "line 1: remove the ```": b'```json\n{"name": "Lingo"}\n```',
    "line 1: JSON has no comments": b'// Mine\n{\n"name": "Lingo"}',
    "line 1: it has a no-break space": "name:\xa0Lingo\nversion: 1".encode(),
    "neither JSON nor YAML: line 2": b"name: a\n b: c: d",
    "neither JSON nor YAML text": b"\x89PNG\x00\xff",
    "name is required": json.encode(CARD | {"name": " "}),
    "name must be text": json.encode(CARD | {"name": ["Lingo"]}),
    "info.title is required": b'{"openapi": "3.1.0", "info": {}}',
    "metadata.ref.name is required": b'{"metadata": {"ref": {"version": "1"}}}',
    "entries lists no agent": b'{"entries": []}',
    "in no format that Sova reads; its fields are: name, scripts": b'{"name": "x", "scripts": {}}',
    "longer than 8 MiB": b"[" * (formats.MAX_BYTES + 1),
    "YAML is read only up to": b"a" * 600_000,
    "JSON is nested more than 128": b"[" * 100_000,
    "YAML is nested more than 128": b"- " * 100_000,
    "aliases expand": ALIASES.encode(),
    "names no finished anchor": b"a: &a [*a]",
    "skills has more than 10,000 items": json.encode(CARD | {"skills": [{}] * 10_001}),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_refusal_names_the_cause(message):
    with pytest.raises(formats.Unusable, match=re.escape(message)):
        formats.read(REFUSALS[message])


def test_an_operations_arguments_have_distinct_names_and_say_how_to_give_a_file():
    places = [("id", "query"), ("body", "query"), ("Host", "header"), ("page", "query")]
    post = {
        "parameters": [{"name": name, "in": place} for name, place in places],
        "requestBody": {"required": True, "content": {"image/png": {}}},
    }
    item = {"parameters": [{"name": "page", "in": "query", "required": True}], "post": post}
    [skill] = one(SAMPLES["openapi"] | {"paths": {"/{id}": item}}).skills
    assert set(skill.input_schema["properties"]) == {"id", "query_id", "query_body", "page", "body"}
    assert skill.input_schema["required"] == ["id", "body"]
    assert skill.input_schema["properties"]["body"]["contentEncoding"] == "base64"
