"""Holds a task's data to a schema and a version, so that a change fails loudly."""

import functools
import time
from collections.abc import Mapping
from typing import Any, Self

from sova.model import json
from sova.model.errors import CallerFault
from sova.model.paths import located
from sova.model.settings import BadSetting, Duration
from sova.security.guards.content import Content, Datum, Place
from sova.security.guards.guard import CannotCheck, Guard, GuardSettings
from sova.security.guards.validation import Validator, check_usable
from sova.security.rights import matches

MAX_DECLARED = 256


class Pinned(Validator):
    """A JSON Schema, written out or in a JSON file."""

    _source: bytes

    @classmethod
    def parse(cls, value: Any) -> Self:
        value = _in_file(value) if isinstance(value, str) else value
        if not isinstance(value, Mapping):
            raise ValueError("expected a JSON Schema, like {type: object, required: [total]}")
        try:
            source = json.encode(_plain(value))
            pinned = cls(schema := json.decode_trusted(source))
            check_usable(schema)
        except CannotCheck as error:
            raise ValueError(str(error)) from None
        pinned._source = source
        return pinned

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Pinned) and other._source == self._source

    def __hash__(self) -> int:
        return hash(self._source)

    def __str__(self) -> str:
        """Nodes compare their configs by it."""
        return self._source.decode()


def _in_file(path: str) -> Any:
    try:
        return json.decode(located(path).read_bytes())
    except OSError as error:
        raise ValueError(f"expected a JSON Schema, or the name of a file with one: {error.strerror}") from None
    except CallerFault as error:
        raise ValueError(f"the file must hold JSON in UTF-8: {str(error).rpartition('JSON: ')[2]}") from None


def _plain(value: Any) -> Any:
    """A YAML reader's own kinds of mapping, text and number, as JSON's."""
    if isinstance(value, Mapping):
        return {str(key): _plain(it) for key, it in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return next((kind(value) for kind in (bool, int, float, str) if isinstance(value, kind)), value)


class SchemaSettings(GuardSettings, frozen=True, kw_only=True):
    checks: tuple[Place, ...] = ("results",)
    """What it reads: `messages` or `results`."""
    skills: tuple[str, ...] = ()
    """It checks only these skills, and messages whose skill cannot be told."""
    schema: Pinned | None = None
    """A JSON Schema, written out or in a JSON file: draft 2020-12 unless its `$schema` says otherwise. By default, the
    one that the skill declares."""
    version: str = ""
    """What the data's version must be. "2" admits 2 and 2.1."""
    version_key: str = "schemaVersion"
    """The key with the version, in the data or in the metadata of its part, artifact or message."""
    required: bool = True
    """False lets a task begin or complete with no data part."""
    timeout: Duration = Duration(5)
    """Of processor time for one check."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if "descriptions" in self.checks:
            raise BadSetting(("checks",), "a schema is for messages and results")


class Schema(Guard[SchemaSettings]):
    takes, reads_skill = SchemaSettings, True

    async def check(self, content: Content) -> str:
        it, skill = self.settings, content.skill
        if skill and it.skills and not any(matches(pattern, skill.id) for pattern in it.skills):
            return ""
        declared = (skill.input_schema if content.place == "messages" else skill.output_schema) if skill else None
        if not (it.schema or declared or it.version):
            return ""
        if not content.data:
            return "it has no data part" if it.required and content.lacks_data else ""
        return await content.compute(lambda: self._find(content, declared), slow=True)

    def _find(self, content: Content, declared: json.Object | None) -> str:
        it = self.settings
        deadline = time.thread_time() + it.timeout
        validator = it.schema or (_declared(json.encode(declared)) if declared else None)
        for datum in content.data:
            if it.version and (problem := self._version_problem(datum)):
                return problem
            if validator and (problem := validator.problem(datum.value, deadline=deadline)):
                return f"its data does not fit the schema: {problem}"
        return ""

    def _version_problem(self, datum: Datum) -> str:
        """`2` admits 2 and 2.1, and `2.1` admits 2.1.7."""
        key, pinned = self.settings.version_key, self.settings.version
        given = [it[key] for it in (datum.value, *datum.metadata) if type(it) is dict and key in it]
        if not given:
            return f"its data has no `{key}`, which is pinned to {pinned}"
        fits = all(f"{it}.".startswith(f"{pinned}.") for it in given)
        return "" if fits else f"its `{key}` is not the pinned {pinned}"


@functools.lru_cache(MAX_DECLARED)
def _declared(schema: bytes) -> Validator:
    return Validator(json.decode_trusted(schema))
