"""Reads plain data into the settings that each feature declares beside its code."""

import difflib
import re
import types
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, Self, TypeVar, Union, get_args, get_origin

import msgspec

from sova.model.errors import ConfigError

S = TypeVar("S", bound="Settings")
Key = tuple[str | int, ...]

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,99}")
VARIABLE = re.compile(r"\$(\$?)\{([^}]*)\}")
"""`${NAME}` in a value, or `$${NAME}` for that very text."""
DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d)?")
SIZE = re.compile(r"(\d{1,12}(?:\.\d{1,6})?) ?(?:([KMGT]|k(?=B))(i?)B?|B)")
SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_EXPECTED = {bool: "true or false", int: "a whole number", str: "text"}


class BadSetting(ConfigError):
    def __init__(self, key: Key, problem: str, *, unspoken: Key = ()) -> None:
        """`unspoken` is the end of the key, if the message must not quote it."""
        super().__init__(f"{'.'.join(map(str, key))}: {problem}" if key else problem)
        self.key, self.problem = key + unspoken, problem


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """A group of settings. `__post_init__` raises ValueError or BadSetting for what the types cannot rule out.

    No error quotes a value, because any of them may be a secret in the wrong place.
    """

    @classmethod
    def expand(cls, value: Any) -> Any:
        """Turns a short form into the mapping that it stands for."""
        return value

    @classmethod
    def read(cls, value: Any) -> Self:
        """Raises BadSetting, which names the key and the likely fix."""
        return _read_group(cls, value, ())


class Duration(float):
    """Seconds, written as a number or with a unit: 500ms, 30s, 5m, 12h, 30d."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        match = DURATION.fullmatch(str(value).strip())
        if not match or not float(match[1]):
            raise ValueError("expected a length of time above zero, like 500ms, 30s, 5m, 12h or 30d")
        return cls(float(match[1]) * SECONDS[match[2] or "s"])


class Size(int):
    @classmethod
    def parse(cls, value: Any) -> Self:
        match = SIZE.fullmatch(str(value).strip())
        if not match or not (
            size := cls(float(match[1]) * (1024 if match[3] else 1000) ** " KMGT".index((match[2] or " ").upper()))
        ):
            raise ValueError("expected a size, like 512MiB or 2GiB")
        return size


def check_name(name: str) -> str:
    if not NAME.fullmatch(name):
        raise ValueError("this cannot be a name; use up to 100 letters, digits and . _ @ -")
    return name


def _read_group(group: type[S], value: Any, key: Key) -> S:
    value = group.expand({} if value is None else value)
    fields = {field.name: field for field in msgspec.structs.fields(group)}
    if not isinstance(value, Mapping):
        raise BadSetting(key, f"expected `key: value` lines, with keys such as {', '.join(fields)}")
    given = {}
    for name, item in value.items():
        if name not in fields:
            _check_key(name, item, key, list(fields))
            raise BadSetting((*key, name), f"there is no such setting; {suggest(str(name), list(fields))}")
        if item is not None:
            given[name] = _read(fields[name].type, item, (*key, name))
    for name, field in fields.items():
        if field.required and name not in given:
            raise BadSetting(key, f"`{name}` is missing; add it")
    with within(*key):
        return group(**given)


def _read(kind: Any, value: Any, key: Key) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if kind is Any:
        return value
    if origin in (Union, types.UnionType):  # Only `X | None` is used, and None never gets here.
        return _read(arguments[0], value, key)
    if origin is dict:
        if not isinstance(value, Mapping):
            raise BadSetting(key, "expected `name: value` lines")
        for name, item in value.items():
            _check_key(name, item, key, [] if arguments[1] is str else [str(name)])
        return {str(name): _read(arguments[1], item, (*key, name)) for name, item in value.items()}
    if origin is tuple:
        items = value if isinstance(value, list) else [value]
        return tuple(_read(arguments[0], item, (*key, index)) for index, item in enumerate(items))
    if origin is Literal:
        if value not in arguments:
            raise BadSetting(key, f"that is not a choice; {suggest(str(value), list(arguments))}")
        return value
    if issubclass(kind, Settings):
        return _read_group(kind, value, key)
    if hasattr(kind, "parse"):
        with within(*key):
            return kind.parse(value)
    if kind is str and isinstance(value, str):
        return str(value)
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError:
        advice = "; put it in quotes" if kind is str and not isinstance(value, Mapping | list) else ""
        raise BadSetting(key, f"expected {_EXPECTED[kind]}{advice}") from None


def _check_key(name: str, item: Any, key: Key, choices: list[str]) -> None:
    """YAML takes `{key:secret}` and `{secret}` for keys with no value, so those must not be quoted either."""
    if item is None and ":" in str(name):
        raise BadSetting(key, "put a space after the colon, outside any quotes", unspoken=(name,))
    if item is None and not difflib.get_close_matches(str(name), choices):
        problem = "a key here has no value; write `key: value`, and quote a value that holds a comma"
        raise BadSetting(key, problem, unspoken=(name,))


@contextmanager
def within(*key: str | int) -> Iterator[None]:
    """Names the key of the setting that a check finds fault with."""
    try:
        yield
    except BadSetting as error:
        raise BadSetting((*key, *error.key), error.problem) from None
    except ValueError as error:
        raise BadSetting(key, str(error)) from None


def suggest(word: str, choices: list[str]) -> str:
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean `{close[0]}`?" if close else f"choose from {', '.join(choices)}"
