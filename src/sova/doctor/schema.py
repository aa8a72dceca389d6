"""The JSON Schema of `sova.yaml`, read off the settings that the features and installed plug-ins declare.

It follows `sova.model.settings`, which reads the file. What `__post_init__` checks is left to `sova doctor`.
"""

import ast
import functools
import inspect
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from importlib.metadata import EntryPoint
from itertools import pairwise
from typing import Any, Literal, Union, get_args, get_origin

import msgspec

from sova.config import Config
from sova.directory.settings import AgentSettings, installed_protocols
from sova.discovery import mechanism
from sova.discovery.looking import SourceSettings
from sova.doctor.forms import FORMS, choice
from sova.doctor.meanings import ANYWHERE, MEANINGS
from sova.infrastructure.driver import installed_drivers
from sova.infrastructure.service import NetworkDriver, Service
from sova.model.json import Object
from sova.model.settings import SECONDS, Duration, Settings, Size
from sova.net.address import Address, HttpUrl
from sova.security.guards.settings import GuardsSettings, installed_guards
from sova.systems.manifest import Intent, SystemSettings

DIALECT = "http://json-schema.org/draft-07/schema#"
"""The latest that every version of yaml-language-server knows."""
_EMPTY = {"type": "null"}
"""An empty value means the default."""


def config_schema() -> Object:
    writer = _Writer()
    root = writer.group(Config)
    return {"$schema": DIALECT, "title": "sova.yaml", **root, "definitions": writer.definitions}


class _Writer:
    def __init__(self) -> None:
        self.definitions: dict[str, Object] = {}
        self._names: dict[type, str] = {}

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
            return self._services()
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
        fields, told = msgspec.structs.fields(kind), dict(_docstrings(kind))
        values = {it.name: self._special(kind, it.name) or self.value(it.type) for it in fields}
        properties = {}
        for it in fields:
            about = f"{_meaning(kind, it.name)} {told.get(it.name, '')}".strip()
            about = about or values[it.name].get("description") or ANYWHERE.get(it.name, "")
            value = values[it.name] if it.required else _or_empty(values[it.name])
            # In draft 7, whatever stands beside a reference is ignored.
            value = {"allOf": [value]} if "$ref" in value else value
            properties[it.name] = value | ({"description": about} if about else {}) | _default(it.default)
        required = [it.name for it in fields if it.required and it.name != "guard"]  # See `_guards`.
        whole: Object = {"type": ["object"], "properties": properties, "additionalProperties": False}
        whole = whole | {"required": required} if required else _or_empty(whole)
        short = dict(_short_forms(kind, values))
        # Not `anyOf`, for which an editor would report a mistake in a short form as one of type.
        cases = [{"if": {"type": name}, "then": it} for name, it in short.items()]
        if kind is AgentSettings:
            options = _plug_ins(installed_protocols(), lambda it: it.Options)
            cases += [_when("protocol", name, self._options(it)) for name, it in options.items()]
        return whole | {"type": [*whole["type"], *short], "allOf": cases} if cases else whole

    def _special(self, kind: type[Settings], name: str) -> Object | None:
        """For the settings whose type does not tell what they take."""
        if (kind, name) == (Config, "publish"):
            sections = _plug_ins(mechanism.installed(), lambda it: it.Publishing)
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

    def _options(self, kind: type[Settings]) -> Object:
        return {"properties": {"options": self._reference(kind)}}

    def _kinds(self, key: str, kinds: Mapping[str, type[Settings]]) -> Object:
        """Settings in which `key` names the plug-in that takes the rest. That name alone is their short form."""
        cases = [_when(key, name, self._reference(it)) for name, it in kinds.items()]
        whole = {"type": "object", "required": [key], "properties": {key: choice(*kinds)}, "allOf": cases}
        return {"anyOf": [whole, choice(*kinds)]}

    def _services(self) -> Object:
        drivers = _plug_ins(installed_drivers(), lambda it: it.takes if issubclass(it, NetworkDriver) else None)
        return self._kinds("driver", drivers)

    def _guards(self) -> Object:
        """One that is named after its kind need not say so again."""
        guards = _plug_ins(installed_guards(), lambda it: it.takes)
        named = self._kinds("guard", guards)
        own = {name: {"anyOf": [self._reference(it), named]} for name, it in guards.items()}
        return {"type": ["object"], "properties": own, "additionalProperties": named}


def _meaning(kind: type, name: str) -> str:
    return next(filter(None, (MEANINGS.get(it.__name__, {}).get(name) for it in kind.__mro__)), "")


def _plug_ins(entries: Mapping[str, EntryPoint], takes: Callable[[Any], Any]) -> dict[str, type[Settings]]:
    return {name: kind for name, entry in entries.items() if (kind := takes(entry.load()))}


def _by_name(value: Object) -> Object:
    return {"type": ["object"], "additionalProperties": value}


def _when(key: str, value: str, then: Object) -> Object:
    return {"if": {"type": "object", "properties": {key: {"const": value}}, "required": [key]}, "then": then}


def _or_empty(schema: Object) -> Object:
    if "type" in schema:
        return schema | {"type": [*schema["type"], "null"]}
    return {"anyOf": [*schema.get("anyOf", [schema]), _EMPTY]} if schema else schema


def _short_forms(kind: type[Settings], values: Mapping[str, Object]) -> Iterator[tuple[str, Object]]:
    """By JSON type. They are found by asking `expand` where it puts a value of each type."""
    for sample, json_type in (("?", "string"), (["?"], "array"), (12345, "integer")):
        if isinstance(whole := kind.expand(sample), Mapping):
            yield from ((json_type, values[name]) for name, it in whole.items() if it == sample)
    if isinstance(whole := kind.expand(False), Mapping) and False not in whole.values():
        yield "boolean", {"const": False}


def _docstrings(kind: type) -> Iterator[tuple[str, str]]:
    """Those under its fields, which Python itself drops."""
    for owner in reversed([it for it in kind.__mro__ if issubclass(it, Settings)]):
        with suppress(OSError):  # A plug-in may come without its source.
            body = _classes(inspect.getmodule(owner)).get(owner.__name__, [])
            for field, after in pairwise(body):
                match field, after:
                    case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                        yield name, " ".join(text.split())


@functools.cache
def _classes(module: types.ModuleType) -> dict[str, list[ast.stmt]]:
    return {it.name: it.body for it in ast.parse(inspect.getsource(module)).body if isinstance(it, ast.ClassDef)}


def _default(value: Any) -> Object:
    if isinstance(value, Duration):
        unit = next((it for it in reversed(SECONDS) if value % SECONDS[it] == 0), "ms")
        return {"default": f"{value / SECONDS[unit]:g}{unit}"}
    if isinstance(value, Size):
        power = next(it for it in (3, 2, 1, 0) if value % 1024**it == 0)
        return {"default": f"{value // 1024**power}{('B', 'KiB', 'MiB', 'GiB')[power]}"}
    if isinstance(value, Address):
        return {"default": str(value)}
    return {"default": value} if type(value) in (bool, int, str) and value != "" else {}
