"""From a skill's arguments to a request. Whatever is wrong with them is raised as InvalidParams."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import islice
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote, unquote

from msgspec import UNSET

from sova.formats import openapi, schemas
from sova.formats.openapi import Parameter, Signature
from sova.formats.reader import Node, clipped
from sova.model.content import Part
from sova.model.errors import InvalidParams, Unsupported
from sova.model.invocation import MAX_SUGGESTED
from sova.model.json import Object
from sova.protocols.openapi.bodies import Writer
from sova.protocols.openapi.styles import Pairs, Style

MAX_HEAD_BYTES = 32 * 1024
"""Of a path, query and headers together. Few servers take as much."""

Supplied: TypeAlias = frozenset[tuple[str, str]]
"""The places and names, as `header_key` spells them, of what the operator's credential fills in."""

_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_IN_PATH = "/%:@!$&'()*+,;="


class Prepared(NamedTuple):
    method: str
    path: str
    query: str
    headers: dict[str, str]
    cookies: str
    body: bytes | None


def is_supplied(parameter: Parameter, supplied: Supplied) -> bool:
    """A flow's parameters have no place, so their names decide."""
    return any(
        parameter.place in (place, "") and name == openapi.header_key(parameter.name) for place, name in supplied
    )


def listed(names: Iterable[str]) -> str:
    some = [repr(clipped(it)) for it in islice(names, MAX_SUGGESTED + 1)]
    return ", ".join(some[:MAX_SUGGESTED]) + (" and more" if len(some) > MAX_SUGGESTED else "") or "none"


def split(skill: str, signature: Signature, arguments: Object) -> tuple[Object, Any]:
    """The values of parameters, and the body or UNSET."""
    parameters, body, body_name = signature
    if body and body.shape and not body_name:
        if not body.shape.is_open:
            _refuse_unknown(skill, arguments, body.shape.fields)
        return {}, arguments if arguments or body.required or body.shape.required else UNSET
    _refuse_unknown(skill, arguments, [*parameters, body_name] if body else parameters)
    content = arguments.get(body_name)
    return {name: it for name, it in arguments.items() if name != body_name}, UNSET if content is None else content


def _refuse_unknown(skill: str, arguments: Object, known: Collection[str]) -> None:
    if unknown := [it for it in arguments if it not in known]:
        raise InvalidParams(f"{clipped(skill)!r} has no argument {listed(unknown)}; it takes {listed(known)}")


def require(skill: str, signature: Signature, values: Object, content: Any, supplied: Supplied) -> None:
    parameters, body, body_name = signature
    missing = [
        name
        for name, it in parameters.items()
        if it.required and values.get(name) is None and not is_supplied(it, supplied)
    ]
    if body and body.shape and type(content) is dict:
        missing += [f"{body_name}.{it}" if body_name else it for it in body.shape.required if it not in content]
    elif body and body.required and content is UNSET:
        missing.append(body_name or "body")
    if missing:
        raise InvalidParams(f"{clipped(skill)!r} needs the argument {listed(missing)}")


class Operation:
    def __init__(self, api: Node, declared: openapi.Operation, references: schemas.References) -> None:
        self.id, self.signature, self.server = declared.id, declared.signature, declared.server
        self._method = declared.method
        parameters, body, _ = self.signature
        self._styles = {
            name: Style.declared(it.name, it.place, it.declared, is_swagger=api.has("swagger"))
            for name, it in parameters.items()
        }
        self._writer = Writer.of_body(body, references) if body else None
        self._form = {name: it for name, it in parameters.items() if it.place == "formdata"}
        if self._form:
            consumed = openapi.consumes(api, declared.declared)
            self._writer = Writer.of_fields(list(self._form.values()), consumed, references)
        path, _, query = declared.path.partition("#")[0].partition("?")
        self._pieces = openapi.VARIABLE.split(path)
        self._pieces[::2] = [quote(it, _IN_PATH) for it in self._pieces[::2]]
        self._query = [quote(query, _IN_PATH)] if query else []
        self._problem = self._find_problem(declared.path, references)

    def _find_problem(self, path: str, references: schemas.References) -> str:
        if references.exhausted:
            return "the document's references expand too far"
        if not path.startswith("/") or len(openapi.VARIABLE.findall(path)) != len(self._pieces) // 2:
            return "its path does not start with a slash, or has a variable after its end"
        if self._form and self.signature.body:
            return "it has both a body and form fields"
        if self._method == "TRACE":
            return "a TRACE would show the caller its credentials"
        named = (it.name for it in self.signature.parameters.values() if it.place == "header")
        return "" if all(map(_TOKEN.fullmatch, named)) else "it has a header whose name HTTP does not allow"

    def check(self) -> None:
        if self._problem:
            raise Unsupported(f"{clipped(self.id)!r} cannot be called: {self._problem}")

    def called(self, arguments: Object, files: Sequence[Part], supplied: Supplied) -> Prepared:
        return self.request(*split(self.id, self.signature, arguments), supplied, files)

    def request(self, values: Object, content: Any, supplied: Supplied, files: Sequence[Part] = ()) -> Prepared:
        self.check()
        if self._form:
            content = {it.name: values.get(name) for name, it in self._form.items()}
        if files:
            content = (self._writer or Writer("", ())).with_files(content, files)
            values = values | {name: content[it.name] for name, it in self._form.items()}
        require(self.id, self.signature, values, content, supplied)
        in_path, headers, pairs = self._place(values, supplied)
        path = self._path(in_path)
        query = "&".join([*self._query, *map("=".join, pairs["query"])])
        cookies = "; ".join(map("=".join, pairs["cookie"]))
        if len(path) + len(query) + len(cookies) + sum(map(len, headers.values())) > MAX_HEAD_BYTES:
            raise InvalidParams(f"the arguments outside the body are longer than {MAX_HEAD_BYTES >> 10} KiB")
        body = None
        if self._writer and content is not UNSET:
            headers["Content-Type"], body = self._writer.write(content)
            headers["Content-Length"] = str(len(body))  # The client adds none to a GET.
        return Prepared(self._method, path, query, headers, cookies, body)

    def _place(self, values: Object, supplied: Supplied) -> tuple[dict[str, str], dict[str, str], dict[str, Pairs]]:
        in_path, headers = {}, {"Accept": "application/json, */*;q=0.8"}
        pairs: dict[str, Pairs] = {"query": [], "cookie": []}
        for name, it in self.signature.parameters.items():
            if (value := values.get(name)) is None:
                continue
            style, keys = self._styles[name], [it.name]
            if it.place == "path":
                in_path[it.name] = style.in_path(value)
            elif it.place == "header":
                headers[it.name] = style.in_header(value)
            elif it.place in pairs:
                pairs[it.place] += (own := style.pairs(value))
                keys += (unquote(key).partition("[")[0] for key, _ in own)  # An object brings names of its own.
            if supplied and any((it.place, openapi.header_key(key)) in supplied for key in keys):
                raise style.refusal("would replace what the operator has set; leave it out")
        return in_path, headers, pairs

    def _path(self, values: dict[str, str]) -> str:
        pieces = self._pieces.copy()
        pieces[1::2] = [values[name] for name in pieces[1::2]]
        path = "".join(pieces)
        if any(it.partition(";")[0] in (".", "..") for it in unquote(path).split("/")):
            raise InvalidParams(f"the path of {clipped(self.id)!r} cannot have . or .. as a segment")
        return path


class Api(NamedTuple):
    operations: dict[str, Operation]
    servers: list[str]
    """As the document has them, so perhaps relative."""


def read_api(api: Node) -> Api:
    references = schemas.References(api)
    operations = {it.id: Operation(api, it, references) for it in openapi.operations(api, references)}
    return Api(operations, [it.url for it in openapi.servers(api)] or [api.url("basePath") or "/"])
