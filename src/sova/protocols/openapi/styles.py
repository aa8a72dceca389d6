"""A value as text in a path, query, header, cookie or form: OpenAPI 3's `style`, and 2.0's `collectionFormat`."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self, TypeAlias
from urllib.parse import quote

from sova.formats.reader import Node, clipped
from sova.model import json
from sova.model.errors import InvalidParams

Pairs: TypeAlias = list[tuple[str, str]]

_DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "ssv": " ", "tsv": "\t", "pipes": "|"}
_RESERVED = ":/?@!$'()*,"
"""What `allowReserved` leaves as it is. The rest would end the value, or start another."""
_COOKIE_OCTETS = "!#$&'()*+/:<=>?@[]^`{|}"
"""Those of RFC 6265 that `quote` would escape. Many servers never decode a cookie."""


def as_text(value: Any) -> str:
    return value if type(value) is str else json.encode(value).decode()


def escaped(text: str) -> str:
    return quote(text, "")


class Style(NamedTuple):
    """Every method raises InvalidParams for a value that could not be told from another."""

    name: str
    style: str = "form"
    explode: bool = True
    delimiter: str = ","
    safe: str = ""
    as_json: bool = False

    @classmethod
    def declared(cls, name: str, place: str, node: Node, *, is_swagger: bool = False) -> Self:
        style = node.text("style") or ("simple" if place in ("path", "header") else "form")
        collection = node.text("collectionFormat")
        by_default = collection == "multi" if is_swagger else style == "form"
        return cls(
            name,
            style,
            node.flag("explode") if node.has("explode") else by_default,
            _DELIMITERS.get(collection or style, ","),
            _COOKIE_OCTETS if place == "cookie" else _RESERVED if node.flag("allowReserved") else "",
            any("json" in media_type for media_type, _ in node.child("content").members()),
        )

    def in_path(self, value: Any) -> str:
        """Many servers decode `%2F` before they route, so escaping a slash would not be enough."""
        if self.style == "matrix":
            text = "".join(f";{key}={it}" if it else f";{key}" for key, it in self.pairs(value))
        elif self.style == "label":
            text = "." + self._joined(value, escaped, "." if self.explode else ",")
        else:
            text = self._joined(value, escaped, quote(self.delimiter, ","))
        if not text or "%2F" in text or "%5C" in text or "/" in text:
            raise self.refusal("is part of the path, so it cannot be empty or hold a slash")
        return text

    def in_header(self, value: Any) -> str:
        text = self._joined(value, str, self.delimiter)
        if not (text.isascii() and text.replace("\t", " ").isprintable()) or text != text.strip():
            raise self.refusal("is a header, so it must be one line of ASCII with no space at either end")
        return text

    def pairs(self, value: Any, escape: Callable[[str], str] | None = None) -> Pairs:
        """Names and values for a query, a cookie or a form. By default they are percent-encoded."""
        name, delimiter = escape or escaped, self.delimiter if escape else quote(self.delimiter, ",")
        text = escape or (lambda it: quote(it, self.safe))
        if self.as_json or type(value) not in (list, dict):
            return [(name(self.name), self._joined(value, text, delimiter))]
        if self.style == "deepObject":
            return [(name(key), text(it)) for key, it in self._leaves(self.name, value)]
        if not self.explode:
            return [(name(self.name), self._joined(value, text, delimiter))]
        if type(value) is list:
            return [(name(self.name), text(self._plain(it))) for it in value]
        return [
            (name(key), text(self._plain(it)))
            for key, held in value.items()
            for it in (held if type(held) is list else [held])
            if it is not None
        ]

    def refusal(self, problem: str) -> InvalidParams:
        return InvalidParams(f"the argument {clipped(self.name)!r} {problem}")

    def _joined(self, value: Any, escape: Callable[[str], str], delimiter: str) -> str:
        if self.as_json or type(value) not in (list, dict):
            return escape(json.encode(value).decode() if self.as_json else as_text(value))
        if type(value) is list:
            items = [escape(self._plain(it)) for it in value]
        else:
            fields = [(escape(key), escape(self._plain(it))) for key, it in value.items() if it is not None]
            items = [f"{key}={it}" for key, it in fields] if self.explode else [it for pair in fields for it in pair]
        if any(delimiter in it for it in items):
            raise self.refusal("has an item that holds the character by which its items are separated")
        return delimiter.join(items)

    def _plain(self, value: Any) -> str:
        if value is None or type(value) in (list, dict):
            raise self.refusal(f"is sent in the style {clipped(self.style)}, so its items cannot be null or nested")
        return as_text(value)

    def _leaves(self, key: str, value: Any) -> Iterator[tuple[str, str]]:
        if type(value) not in (list, dict):
            yield key, "" if value is None else as_text(value)
            return
        for step, it in value.items() if type(value) is dict else enumerate(value):
            if "[" in str(step) or "]" in str(step):
                raise self.refusal("has a field with a square bracket in its name")
            yield from self._leaves(f"{key}[{step}]", it)
