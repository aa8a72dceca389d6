"""Reads plain data into the settings that each feature declares beside its code."""

import difflib
import functools
import re
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, Self, Union, get_args, get_origin

import msgspec

from sova.model.errors import ConfigError

Key = tuple[str | int, ...]

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,99}")
VARIABLE = re.compile(r"\$(\$?)\{([^}]*)\}")
"""`${NAME}` in a value, or `$${NAME}` for that very text."""
DURATION = re.compile(r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d)?")
SIZE = re.compile(r"(\d{1,12}(?:\.\d{1,6})?) ?(?:([KMGT]|k(?=B))(i?)B?|B)")
SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}
_LEFT_OUT = object()


class BadSetting(ConfigError):
    def __init__(self, key: Key, problem: str, *, unspoken: Key = ()) -> None:
        """`unspoken` is the end of the key, if the message must not quote it."""
        super().__init__(f"{'.'.join(map(str, key))}: {problem}" if key else problem)
        self.key, self.problem = key + unspoken, problem
        self._spoken, self._unspoken = key, unspoken
        self.others: list[BadSetting] = []
        """Further mistakes in the same settings."""

    @property
    def each(self) -> "list[BadSetting]":
        return [self, *self.others]

    def under(self, key: Key) -> "BadSetting":
        return BadSetting((*key, *self._spoken), self.problem, unspoken=self._unspoken)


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
        reader = _Reader()
        try:
            settings: Self = reader.group(cls, value, ())
        except BadSetting as error:
            reader.mistakes += error.each
        if reader.mistakes:
            raise _together(reader.mistakes)
        return settings

    @classmethod
    def check_parts(cls, parts: Mapping[str, Any]) -> None:
        """Checks that each need one setting alone. They run on what could be read, even if the rest could not."""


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


class Checks:
    """Lets each of several checks fail, so that all mistakes are told at once."""

    def __init__(self) -> None:
        self._found: list[BadSetting] = []

    @contextmanager
    def one(self, *key: str | int) -> Iterator[None]:
        try:
            with within(*key):
                yield
        except BadSetting as error:
            self._found += error.each

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if self._found and failure is None:
            raise _together(self._found)


def _together(mistakes: list[BadSetting]) -> BadSetting:
    mistakes[0].others = mistakes[1:]
    for it in mistakes[1:]:
        it.others = []
    return mistakes[0]


@functools.cache
def _fields(group: type[Settings]) -> dict[str, msgspec.structs.FieldInfo]:
    return {field.name: field for field in msgspec.structs.fields(group)}


class _Reader:
    """Goes on past a mistake. What has one is left out, and the groups that hold it are not made."""

    def __init__(self) -> None:
        self.mistakes: list[BadSetting] = []

    def group(self, group: type[Settings], value: Any, key: Key) -> Any:
        with within(*key):
            value = group.expand({} if value is None else value)
        fields, before = _fields(group), len(self.mistakes)
        if not isinstance(value, Mapping):
            raise BadSetting(key, f"expected `key: value` lines, with keys such as {', '.join(fields)}")

        def field(name: str, item: Any) -> Any:
            if name not in fields:
                _check_key(name, item, key, list(fields))
                raise BadSetting((*key, name), f"there is no such setting; {suggest(str(name), list(fields))}")
            return _LEFT_OUT if item is None else self.value(fields[name].type, item, (*key, name))

        given = self._each(value.items(), field)
        if value.keys() <= fields.keys():  # Otherwise what is missing may only be misspelt.
            missing = (name for name, it in fields.items() if it.required and value.get(name) is None)
            self.mistakes += (BadSetting(key, f"`{name}` is missing; add it") for name in missing)
        with within(*key):
            group.check_parts(given)
            return group(**given) if len(self.mistakes) == before else _LEFT_OUT

    def value(self, kind: Any, value: Any, key: Key) -> Any:
        origin, arguments = get_origin(kind), get_args(kind)
        if kind is Any:
            return value
        if origin in (Union, types.UnionType):  # Only `X | None` is used, and None never gets here.
            return self.value(arguments[0], value, key)
        if origin is dict:
            return self._named(arguments[1], value, key)
        if origin is tuple:
            items = enumerate(value if isinstance(value, list) else [value])
            return tuple(self._each(items, lambda at, item: self.value(arguments[0], item, (*key, at))).values())
        if origin is Literal:
            if value not in arguments:
                raise BadSetting(key, f"that is not a choice; {suggest(str(value), list(map(str, arguments)))}")
            return value
        return self.group(kind, value, key) if issubclass(kind, Settings) else _single(kind, value, key)

    def _named(self, kind: Any, value: Any, key: Key) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise BadSetting(key, "expected `name: value` lines")

        def entry(name: str, item: Any) -> Any:
            _check_key(name, item, key, [] if kind is str else [str(name)])
            return self.value(kind, item, (*key, name))

        return {str(name): it for name, it in self._each(value.items(), entry).items()}

    def _each(self, items: Iterable[tuple[Any, Any]], read: Callable[[Any, Any], Any]) -> dict[Any, Any]:
        found = {}
        for name, item in items:
            try:
                if (it := read(name, item)) is not _LEFT_OUT:
                    found[name] = it
            except BadSetting as error:
                self.mistakes += error.each
        return found


def _single(kind: Any, value: Any, key: Key) -> Any:
    if hasattr(kind, "parse"):
        with within(*key):
            return kind.parse(value)
    if kind is str and isinstance(value, str):
        return str(value)
    try:
        return msgspec.convert(value, kind, strict=False)
    except (msgspec.ValidationError, UnicodeError):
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
        raise _together([it.under(key) for it in error.each]) from None
    except ValueError as error:
        raise BadSetting(key, str(error)) from None


def suggest(word: str, choices: list[str]) -> str:
    close = difflib.get_close_matches(word.lower(), choices, n=1)
    return f"did you mean `{close[0]}`?" if close else f"choose from {', '.join(choices)}"
