"""From arguments to a request, with no I/O."""

import email
import re
from contextlib import suppress
from urllib.parse import parse_qsl, unquote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sova.model.errors import InvalidParams, Unsupported
from tests.openapi.documents import INFO, api, compiled, fields, operation, parameter

quick = settings(max_examples=150, derandomize=True, database=None, deadline=None)
texts = st.text(st.sampled_from('./\\%2Ff?#&=+;,| \r\n"[]') | st.characters(codec="utf-8"), max_size=6)
values = texts | st.lists(texts, max_size=3) | st.dictionaries(texts, texts, max_size=3)
COLOURS = "blue", ["blue", "black"], {"R": 100, "G": 200}


def prepare(document, supplied=()):
    [it] = compiled(document).content.operations.values()
    return lambda arguments: it.called(arguments, (), frozenset(supplied))


def taking(*parameters, path="/a", supplied=(), **options):
    return prepare(api({path: {"post": operation("it", *parameters, **options)}}), supplied)


def swagger(*parameters, **options):
    return prepare({"swagger": "2.0", "info": INFO, "paths": {"/a": {"post": operation("it", *parameters)}}, **options})


@pytest.mark.parametrize(
    ("place", "style", "explode", "expected"),
    [
        ("path", "simple", False, "blue blue,black R,100,G,200"),
        ("path", "simple", True, "blue blue,black R=100,G=200"),
        ("path", "label", False, ".blue .blue,black .R,100,G,200"),
        ("path", "label", True, ".blue .blue.black .R=100.G=200"),
        ("path", "matrix", False, ";c=blue ;c=blue,black ;c=R,100,G,200"),
        ("path", "matrix", True, ";c=blue ;c=blue;c=black ;R=100;G=200"),
        ("query", "form", False, "c=blue c=blue,black c=R,100,G,200"),
        ("query", None, None, "c=blue c=blue&c=black R=100&G=200"),
        ("query", "spaceDelimited", None, "c=blue c=blue%20black c=R%20100%20G%20200"),
        ("query", "pipeDelimited", None, "c=blue c=blue%7Cblack c=R%7C100%7CG%7C200"),
        ("query", "deepObject", True, "c=blue c%5B0%5D=blue&c%5B1%5D=black c%5BR%5D=100&c%5BG%5D=200"),
        ("header", None, None, "blue blue,black R,100,G,200"),
        ("header", None, True, "blue blue,black R=100,G=200"),
        ("cookie", None, False, "c=blue c=blue,black c=R,100,G,200"),
    ],
)
def test_styles(place, style, explode, expected):
    request = taking(parameter("c", place, style=style, explode=explode), path="/{c}" if place == "path" else "/")
    sent = (request({"c": it}) for it in COLOURS)
    assert " ".join(it.path[1:] or it.query or it.cookies or it.headers["c"] for it in sent) == expected


@pytest.mark.parametrize(
    ("collection", "expected"),
    [
        (None, "c=1,true"),
        ("ssv", "c=1%20true"),
        ("tsv", "c=1%09true"),
        ("pipes", "c=1%7Ctrue"),
        ("multi", "c=1&c=true"),
    ],
)
def test_collection_formats(collection, expected):
    assert swagger(parameter("c", collectionFormat=collection))({"c": [1, True]}).query == expected
    assert swagger(parameter("c", "formData", collectionFormat=collection))({"c": [1, True]}).body == expected.encode()


def test_bodies_of_openapi_2():
    assert swagger(parameter("pet", "body", schema=fields("name")))({"pet": {"name": "Rex"}}).body == b'{"name":"Rex"}'
    sent = swagger(parameter("scan", "formData", type="file"))({"scan": "AP8="})
    assert (sent.headers["Content-Type"][:9], b"\r\n\r\n\x00\xff\r\n" in sent.body) == ("multipart", True)
    xml = swagger(parameter("pet", "body", schema=fields("name")), consumes=["application/xml"])({"pet": "<a/>"})
    assert (xml.headers["Content-Type"], xml.body) == ("application/xml", b"<a/>")


def test_content_reserved_characters_and_encodings():
    assert unquote(taking(parameter("c", content={"application/json": {}}))({"c": {"a": [1]}}).query) == 'c={"a":[1]}'
    assert taking(parameter("c", allowReserved=True))({"c": "a/b:c&d#"}).query == "c=a/b:c%26d%23"
    form = {"application/x-www-form-urlencoded": {"encoding": {"deep": {"style": "deepObject"}}}}
    sent = taking(requestBody={"content": form})({"deep": {"a": [{"b": 1}]}, "plain": {"a": 1}})
    assert parse_qsl(sent.body.decode()) == [("deep[a][0][b]", "1"), ("plain", '{"a":1}')]


PATHS = [
    taking(parameter("c", "path", style=style, explode=explode), path="/a/{c}/b")
    for style in ("simple", "label", "matrix")
    for explode in (True, False)
]


@quick
@given(st.sampled_from(PATHS), values)
def test_no_value_alters_the_structure_of_a_path(request_for, value):
    with suppress(InvalidParams):
        path = request_for({"c": value}).path
        assert re.fullmatch(r"[\w.~%,;=/-]+", path, re.ASCII)
        _, first, middle, last = re.split(r"[/\\]", unquote(path))
        assert (first, last, middle in ("", ".", "..")) == ("a", "b", False)


EVERYWHERE = taking(parameter("p", "path"), parameter("q"), parameter("c", "cookie"), path="/{p}")
FORM = taking(body={}, media_type="application/x-www-form-urlencoded")
MULTIPART = taking(body={}, media_type="multipart/form-data")
HEADER = taking(parameter("h", "header"))


@quick
@given(texts, st.lists(texts, max_size=3))
def test_what_is_sent_is_what_a_server_reads(text, items):
    segment = "x" + re.sub(r"[/\\]", "", text)
    sent = EVERYWHERE({"p": segment, "q": items, "c": text})
    assert unquote(sent.path) == f"/{segment}"
    assert parse_qsl(sent.query, keep_blank_values=True) == [("q", it) for it in items]
    assert (unquote(sent.cookies), re.search(r'[^!-~]|[;,"\\]', sent.cookies)) == (f"c={text}", None)
    assert parse_qsl(FORM({text: items}).body.decode(), keep_blank_values=True) == [(text, it) for it in items]
    sent = MULTIPART({text: ["first", *items]})
    parts = email.message_from_bytes(f"Content-Type: {sent.headers['Content-Type']}\r\n\r\n".encode() + sent.body)
    assert [it.get_payload(decode=True).decode() for it in parts.get_payload()] == ["first", *items]
    assert {tuple(it.keys()) for it in parts.get_payload()} == {("Content-Disposition",)}


@quick
@given(values)
def test_a_header_stays_one_line(value):
    with suppress(InvalidParams):
        assert re.fullmatch(r"[\t -~]*", HEADER({"h": value}).headers["h"])


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, "needs the argument 'id', 'body'"),
        ({"id": None, "body": {}}, "needs the argument 'id', 'body.name'"),
        ({"colour": 1}, "no argument 'colour'; it takes 'id', 'q', 'pipes', 'X-Api-Key', 'body'"),
        ({"Host": "a"}, "no argument 'Host'"),
        ({"Transfer_Encoding": "a"}, "no argument 'Transfer_Encoding'"),
        *(({"id": it}, "cannot be empty or hold a slash") for it in ("", "a/b", "a\\b", [])),
        *(({"id": it}, "cannot have . or ..") for it in (".", "..", "..;a")),
        ({"X-Api-Key": "mine"}, "would replace what the operator has set"),
        ({"q": {"TOKEN": "mine"}}, "would replace what the operator has set"),
        ({"q": [[1]]}, "cannot be null or nested"),
        ({"pipes": ["a|b"]}, "by which its items are separated"),
        ({"q": "a" * 40_000}, "longer than 32 KiB"),
    ],
)
def test_refusals_name_their_cause(arguments, problem):
    headers = (parameter(it, "header", required=True) for it in ("X-Api-Key", "Host", "Transfer_Encoding"))
    declared = parameter("id", "path"), parameter("q"), parameter("pipes", style="pipeDelimited"), *headers
    request = taking(
        *declared, path="/{id}", body=fields("name"), supplied=[("header", "x-api-key"), ("query", "token")]
    )
    sound = {"id": 1, "body": {"name": "a"}}
    assert request(sound).path == "/1"
    with pytest.raises(InvalidParams, match=re.escape(problem)):
        request(arguments if problem.startswith("needs") else sound | arguments)


def test_the_fields_of_a_lone_body_are_checked_through_its_references():
    own = fields("name", "id") | {"properties": {"name": {}, "id": {"readOnly": True}}}
    body = {"allOf": [{"$ref": "#/components/schemas/Pet"}, own]}
    pet = fields("kind") | {"oneOf": [fields("bark"), {"$ref": "#/components/schemas/Pet"}]}
    request = prepare(api({"/": {"post": operation("it", body=body)}}, components={"schemas": {"Pet": pet}}))
    assert request({"name": 1, "kind": 2}).body == b'{"name":1,"kind":2}'
    with pytest.raises(InvalidParams, match="needs the argument 'kind'"):
        request({"name": 1, "bark": 2})
    with pytest.raises(InvalidParams, match="no argument 'nmae'"):
        request({"nmae": 1})


def test_parameters_are_found_after_the_schemas_have_used_up_their_references():
    shared = {"schemas": {"Big": {"description": "a" * 500_000}}, "parameters": {"q": parameter("q")}}
    answer = {"200": {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Big"}}}}}
    each = operation("it", {"$ref": "#/components/parameters/q"}, responses=answer)
    description, content = compiled(api({f"/{n}": {"get": each} for n in range(9)}, components=shared))
    assert (description.skills[-1].id, description.skills[-1].output_schema) == ("GET /8", None)
    assert content.operations["GET /8"].called({"q": 1}, (), frozenset()).query == "q=1"


@pytest.mark.parametrize("paths", [{"@other.invalid/": {"get": {"summary": "a"}}}, {"/": {"trace": {"summary": "a"}}}])
def test_an_operation_that_is_unsafe_to_send_is_refused(paths):
    with pytest.raises(Unsupported, match="cannot be called"):
        prepare(api(paths))({})
