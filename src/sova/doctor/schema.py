"""The JSON Schema of `sova.yaml`, read off the settings that the features and installed plug-ins declare.

It follows `sova.model.settings`, which reads the file. What `__post_init__` checks is left to `sova doctor`.
"""

import ast
import functools
import inspect
import types
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

import msgspec

from sova.config import Config
from sova.directory.settings import AgentSettings, installed_protocols
from sova.discovery import mechanism
from sova.discovery.looking import SourceSettings
from sova.doctor.forms import FORMS, choice
from sova.infrastructure.driver import installed_drivers
from sova.infrastructure.service import NetworkDriver, Service
from sova.infrastructure.settings import Share
from sova.model.json import Object
from sova.model.settings import SECONDS, Duration, Settings, Size
from sova.net.address import Address, HttpUrl
from sova.net.egress import Block
from sova.security.guards.settings import GuardsSettings, installed_guards
from sova.security.rights import Right
from sova.systems.manifest import Intent, SystemSettings

DIALECT = "http://json-schema.org/draft-07/schema#"
"""The latest that every version of yaml-language-server knows."""
_EMPTY = {"type": "null"}
"""An empty value means the default."""


Groups = Mapping[str, type[Settings]]


class PlugIns(NamedTuple):
    """The settings that the installed plug-ins take, by their names."""

    protocols: Groups
    sources: Groups
    publishing: Groups
    guards: Groups
    drivers: Groups

    @classmethod
    def installed(cls) -> "PlugIns":
        protocols, mechanisms, guards, drivers = (
            {name: entry.load() for name, entry in entries.items()}
            for entries in (installed_protocols(), mechanism.installed(), installed_guards(), installed_drivers())
        )
        return cls(
            {name: it.Options for name, it in protocols.items()},
            {name: it.Finding for name, it in mechanisms.items()},
            {name: it.Publishing for name, it in mechanisms.items()},
            {name: it.takes for name, it in guards.items()},
            {name: it.takes for name, it in drivers.items() if issubclass(it, NetworkDriver)},
        )


def config_schema() -> Object:
    writer = _Writer()
    root = writer.group(Config)
    return {"$schema": DIALECT, "title": "sova.yaml", **root, "definitions": writer.definitions}


class _Writer:
    def __init__(self) -> None:
        self.definitions: dict[str, Object] = {}
        self._names: dict[type, str] = {}
        self._plug_ins = PlugIns.installed()

    def value(self, kind: Any) -> Object:
        origin, arguments = get_origin(kind), get_args(kind)
        if kind is Any:
            return {}
        if origin in (Union, types.UnionType):
            return self.value(arguments[0])
        if origin is dict:
            return _by_name(self.value(arguments[1]))
        if origin is tuple:
            item = self.value(arguments[0])
            return {"anyOf": [{"type": "array", "items": item}, item]}
        if origin is Literal:
            return choice(*arguments)
        if issubclass(kind, Settings):
            return self._reference(kind)
        if kind is Service:
            return self._kinds("driver", self._plug_ins.drivers)
        if kind is GuardsSettings:
            return self._guards()
        return FORMS.get(kind) or (FORMS[HttpUrl] if issubclass(kind, HttpUrl) else {})

    def _reference(self, kind: type[Settings]) -> Object:
        if kind not in self._names:
            is_taken = kind.__name__ in self._names.values()
            self._names[kind] = name = f"{kind.__module__}.{kind.__name__}" if is_taken else kind.__name__
            self.definitions[name] = self.group(kind)
        return {"$ref": f"#/definitions/{self._names[kind]}"}

    def group(self, kind: type[Settings]) -> Object:
        fields, told = msgspec.structs.fields(kind), meanings(kind)
        values = {it.name: self._special(kind, it.name) or self.value(it.type) for it in fields}
        properties = {}
        for it in fields:
            about = {"description": told[it.name]} if it.name in told else {}
            default = {} if (written := written_default(it.default)) is None else {"default": written}
            value = values[it.name] if it.required else _or_empty(values[it.name])
            # In draft 7, whatever stands beside a reference is ignored.
            value = {"allOf": [value]} if "$ref" in value else value
            properties[it.name] = value | about | default
        required = [it.name for it in fields if it.required and it.name != "guard"]  # See `_guards`.
        whole: Object = {"type": ["object"], "properties": properties, "additionalProperties": False}
        whole = whole | {"required": required} if required else _or_empty(whole)
        short = {form: values[name] if name else {"const": False} for form, name in short_forms(kind)}
        # Not `anyOf`, for which an editor would report a mistake in a short form as one of type.
        cases = [{"if": {"type": name}, "then": it} for name, it in short.items()]
        if kind is AgentSettings:
            cases += self._options("protocol", self._plug_ins.protocols)
        if kind is SourceSettings:
            cases += self._options("via", self._plug_ins.sources)
        return whole | {"type": [*whole["type"], *short], "allOf": cases} if cases else whole

    def _special(self, kind: type[Settings], name: str) -> Object | None:
        """For the settings whose type does not tell what they take."""
        if (kind, name) == (Config, "publish"):
            sections = self._plug_ins.publishing
            properties = {key: {"anyOf": [self._reference(it), {"type": "boolean"}]} for key, it in sections.items()}
            return {"type": ["object"], "properties": properties, "additionalProperties": False}
        if (kind, name) == (AgentSettings, "protocol"):
            return choice(*installed_protocols())
        if (kind, name) == (SourceSettings, "via"):
            return choice(*mechanism.installed())
        if name == "profile" and kind.expand({name: "URLLC"})[name] == "urllc":  # 3GPP's spelling is taken too.
            return choice("urllc", "embb", "mmtc", "URLLC", "eMBB", "mMTC")
        if (kind, name) == (SystemSettings, "slice"):
            return {"anyOf": [FORMS[str], self._reference(Intent)]}
        return None

    def _options(self, key: str, kinds: Groups) -> list[Object]:
        """`key` names the plug-in that takes `options`."""
        return [_when(key, name, {"properties": {"options": self._reference(it)}}) for name, it in kinds.items()]

    def _kinds(self, key: str, kinds: Groups) -> Object:
        """Settings in which `key` names the plug-in that takes the rest. That name alone is their short form."""
        cases = [_when(key, name, self._reference(it)) for name, it in kinds.items()]
        whole = {"type": "object", "required": [key], "properties": {key: choice(*kinds)}, "allOf": cases}
        return {"anyOf": [whole, choice(*kinds)]}

    def _guards(self) -> Object:
        """One that is named after its kind need not say so again."""
        guards = self._plug_ins.guards
        named = self._kinds("guard", guards)
        own = {name: {"anyOf": [self._reference(it), named]} for name, it in guards.items()}
        return {"type": ["object"], "properties": own, "additionalProperties": named}


def _by_name(value: Object) -> Object:
    return {"type": ["object"], "additionalProperties": value}


def _when(key: str, value: str, then: Object) -> Object:
    return {"if": {"type": "object", "properties": {key: {"const": value}}, "required": [key]}, "then": then}


def _or_empty(schema: Object) -> Object:
    if "type" in schema:
        return schema | {"type": [*schema["type"], "null"]}
    return {"anyOf": [*schema.get("anyOf", [schema]), _EMPTY]} if schema else schema


def short_forms(kind: type[Settings]) -> Iterator[tuple[str, str]]:
    """Each JSON type that may stand for the group, and the setting that it gives. A bare `false` gives none.

    They are found by asking `expand` where it puts a value of each type.
    """
    for sample, json_type in (("?", "string"), (["?"], "array"), (12345, "integer")):
        if isinstance(whole := kind.expand(sample), Mapping):
            yield from ((json_type, name) for name, it in whole.items() if it == sample)
    if isinstance(whole := kind.expand(False), Mapping) and False not in whole.values():
        yield "boolean", ""


def meanings(kind: type[Settings]) -> dict[str, str]:
    """The docstrings under its fields, which Python itself drops."""
    found = {}
    for owner in reversed([it for it in kind.__mro__ if issubclass(it, Settings)]):
        with suppress(OSError):  # A plug-in may come without its source.
            body = _classes(inspect.getmodule(owner)).get(owner.__name__, [])
            for field, after in pairwise(body):
                match field, after:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                        found[name] = " ".join(text.split())
    return found


@functools.cache
def _classes(module: types.ModuleType) -> dict[str, list[ast.stmt]]:
    return {it.name: it.body for it in ast.parse(inspect.getsource(module)).body if isinstance(it, ast.ClassDef)}


def written_default(value: Any) -> Any:
    """As it would stand in the file. None for one that is empty, or is not a plain value."""
    if isinstance(value, Duration):
        unit = next((it for it in reversed(SECONDS) if value % SECONDS[it] == 0), "ms")
        return f"{value / SECONDS[unit]:g}{unit}"
    if isinstance(value, Size):
        power = next(it for it in (3, 2, 1, 0) if value % 1024**it == 0)
        return f"{value // 1024**power}{('B', 'KiB', 'MiB', 'GiB')[power]}"
    if isinstance(value, Block):
        return str(value.network)
    if type(value) is tuple:
        return [written_default(it) for it in value] or None
    if type(value) in (bool, int, float):
        return value
    return (str(value) or None) if isinstance(value, str | Address | Right | Share) else None
