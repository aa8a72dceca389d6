"""One table says how a JSON object maps to a model type, and serves for both reading and writing."""

import binascii
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec
from msgspec.structs import astuple

from sova.model.errors import InvalidParams
from sova.model.ids import MAX_ID_LENGTH, is_id
from sova.model.json import Object
from sova.model.task import MAX_TASK_EVENTS

T = TypeVar("T", bound=msgspec.Struct)

UNKNOWN = "sova.unknown"
"""The metadata key for fields that cannot be passed on under their own names."""

MAX_ITEMS = MAX_TASK_EVENTS
"""An artifact may have a part for each event of its task."""

_KINDS = {str: "a string", bool: "true or false", dict: "an object", list: "an array"}


class Malformed(InvalidParams):
    def __init__(self, problem: str, path: str = "") -> None:
        super().__init__(f"{path.lstrip('.')} {problem}".strip())
        self._problem, self._path = problem, path

    def within(self, step: str) -> "Malformed":
        return Malformed(self._problem, step + self._path)


class Codec(NamedTuple):
    kind: type | None
    """The JSON type that is required, if only one will do."""
    read: Callable[[Any], Any] | None = None
    write: Callable[[Any], Any] | None = None

    def checked(self, value: Any) -> Any:
        if self.kind is not None and type(value) is not self.kind:
            raise Malformed(f"must be {_KINDS[self.kind]}")
        return self.read(value) if self.read else value


class Shape(Generic[T]):
    """Fields are given as `wireName=codec`, or as `wireName=(model_name, codec)` where the names differ.

    As in ProtoJSON, null counts as absent and snake_case names are read too. Other fields are kept in the
    model's `unknown`, if it has one.
    """

    def __init__(
        self,
        model: type[T],
        *,
        required: Sequence[str] = (),
        always: Sequence[str] = (),
        marks: Object | None = None,
        ignored: Sequence[str] = ("kind",),
        **fields: Codec | tuple[str, Codec],
    ) -> None:
        """`always` are written even when empty, and `marks` into every object.

        `ignored` are neither read nor passed on as unknown.
        """
        self._model, self._marks = model, marks or {}
        defaults = {field.name: field.default for field in msgspec.structs.fields(model)}
        self._keeps_unknown = "unknown" in defaults
        self._readers: dict[str, tuple[str, type | None, Callable[[Any], Any] | None] | None]
        self._readers = dict.fromkeys((*ignored, *map(snake_case, ignored), *self._marks))
        self._writers: list[tuple[str, int, Callable[[Any], Any] | None, bool, Any]] = []
        self._required: list[tuple[str, str]] = []
        for key, field in fields.items():
            snake_key = snake_case(key)
            name, codec = (snake_key, field) if isinstance(field, Codec) else field
            self._readers[key] = self._readers[snake_key] = (name, codec.kind, codec.read)
            absent = ... if key in always else defaults[name]
            keep_empty = absent in (..., None, msgspec.UNSET)
            self._writers.append((key, list(defaults).index(name), codec.write, keep_empty, absent))
            if key in required:
                self._required.append((key, name))
        self.codec = Codec(dict, self.read, self.write)

    def read(self, source: Object) -> T:
        values: dict[str, Any] = {}
        readers = self._readers
        for key, value in source.items():
            reader = readers.get(key)
            if reader is None:
                if self._keeps_unknown and key not in readers:
                    values.setdefault("unknown", {})[key] = value
            elif value is not None:
                name, kind, read = reader
                try:
                    if type(value) is not kind and kind is not None:
                        raise Malformed(f"must be {_KINDS[kind]}")
                    values[name] = read(value) if read else value
                except Malformed as error:
                    raise error.within(f".{key}") from None
        for key, name in self._required:
            if values.get(name, "") == "":
                raise Malformed("is required", f".{key}")
        return self._model(**values)

    def write(self, model: T) -> Object:
        target, values = self._marks.copy(), astuple(model)
        for key, index, write, keep_empty, absent in self._writers:
            value = values[index]
            if (value is not absent) if keep_empty else value:
                target[key] = write(value) if write else value
        if self._keeps_unknown and (unknown := model.unknown):  # type: ignore[attr-defined]
            self._add_unknown(target, unknown)
        return target

    def _add_unknown(self, target: Object, unknown: Object) -> None:
        """A name that means something else in this dialect must not be written as a field."""
        target.update((key, value) for key, value in unknown.items() if key not in self._readers)
        if clashes := {key: value for key, value in unknown.items() if key in self._readers}:
            if "metadata" in self._readers:
                annotate(target, UNKNOWN, clashes)
            else:
                target[UNKNOWN] = clashes


@functools.cache
def snake_case(key: str) -> str:
    return re.sub("[A-Z]", lambda upper: "_" + upper[0].lower(), key)


def annotate(written: Object, key: str, note: Any) -> None:
    """Says in an object's metadata what was changed in it, adding to what an earlier translation said."""
    metadata = written.get("metadata", {})
    earlier = metadata.get(key)
    if type(earlier) is type(note) is dict:
        note = earlier | note
    elif type(earlier) is type(note) is list:
        note = earlier + note
    written["metadata"] = {**metadata, key: note}


def field(source: Object, key: str, codec: Codec, *, required: bool = False) -> Any:
    """One field of an object that needs no shape of its own. None if it is absent."""
    value = source[key] if key in source else source.get(snake_case(key))
    if value is None or value == "":
        if required:
            raise Malformed("is required", key)
        return None
    try:
        return codec.checked(value)
    except Malformed as error:
        raise error.within(key) from None


def many(item: Codec) -> Codec:
    kind, read_item, write = item

    def read(values: list[Any]) -> list[Any]:
        if len(values) > MAX_ITEMS:
            raise Malformed(f"holds more than {MAX_ITEMS:,} items")
        items: list[Any] = []
        try:
            for value in values:
                items.append(read_item(value) if read_item and type(value) is kind else item.checked(value))
        except Malformed as error:
            raise error.within(f"[{len(items)}]") from None
        return items

    return Codec(list, read, (lambda items: list(map(write, items))) if write else list)


def choice(written: Mapping[Any, str], also_read: Mapping[Any, Any]) -> Codec:
    members = {**also_read, **{name: member for member, name in reversed(list(written.items()))}}

    def read(name: Any) -> Any:
        if type(name) in (str, int) and name in members:
            return members[name]
        raise Malformed(f"must be one of {', '.join(dict.fromkeys(written.values()))}")

    return Codec(None, read, written.__getitem__)


def _read_id(value: Any) -> str:
    if type(value) is int:
        value = str(value)
    if type(value) is not str or not is_id(value):
        raise Malformed(f"must be a printable string of at most {MAX_ID_LENGTH} characters")
    return value


_URL_SAFE = bytes.maketrans(b"-_", b"+/")


def _read_bytes(text: str) -> bytes:
    """Either alphabet, with or without padding and line breaks."""
    with suppress(msgspec.ValidationError):  # The usual form, at several times the speed.
        return msgspec.convert(text, bytes)
    data = text.encode().translate(_URL_SAFE, b"\r\n ").rstrip(b"=")
    try:
        return binascii.a2b_base64(data + b"=" * (-len(data) % 4), strict_mode=True)
    except binascii.Error:
        raise Malformed("must be base64") from None


def _read_count(value: Any) -> int:
    """A query string and ProtoJSON may both give a number as a string."""
    if not re.fullmatch(r"[0-9]{1,10}(\.0)?", str(value)):
        raise Malformed("must be a whole number, 0 or more")
    return int(float(value))


def _read_flag(value: Any) -> bool:
    if str(value).lower() not in ("true", "false"):
        raise Malformed("must be true or false")
    return str(value).lower() == "true"


def _read_time(text: Any) -> datetime | None:
    """None for a time that cannot be placed, such as one with no zone. Sova then uses its own clock."""
    try:
        moment = datetime.fromisoformat(text)
        return moment.astimezone(UTC) if moment.tzinfo else None
    except (TypeError, ValueError, OverflowError):
        return None


ANY = Codec(None)
TEXT = Codec(str)
OBJECT = Codec(dict)
TEXTS = many(TEXT)
ID = Codec(None, _read_id)
BYTES = Codec(str, _read_bytes)
COUNT = Codec(None, _read_count)
FLAG = Codec(None, _read_flag)
TIME = Codec(None, _read_time)
