"""Every key of `sova.yaml`, from the declarations that `sova schema` reads.

Each group at the top level has a section, in which those beneath it have dotted keys. A group that is used in several
places is spelt out where its key is shortest.
"""

import types
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin

from msgspec import Struct
from msgspec.structs import FieldInfo, fields

from docs.generate.markdown import codes, link, table
from sova.config import Config
from sova.doctor.forms import FORMS
from sova.doctor.schema import Groups, PlugIns, meanings, short_forms, written_default
from sova.infrastructure.service import Service, ServiceSettings
from sova.model.settings import Duration, Settings, Size
from sova.net.address import Address, AgentUrl, HttpUrl
from sova.net.tls import PemFile
from sova.security.guards.guard import GuardSettings
from sova.security.guards.settings import GuardsSettings

_INTRO = """\
Every key of `sova.yaml`. A manifest for `sova plan` and `sova apply` has only [`systems`](#systems).
[Configuration](../configuration.md) tells how the file is found, read and reloaded.

A **time** is like `500ms`, `30s`, `5m`, `12h` or `30d`, a **size** like `512MiB` or `2GB`, and an **address** is
`host:port` or a port. One item may stand for a **list** of it. `NAME` is a name that you choose."""
_HEAD = ("Key", "Type", "Default", "Meaning")
_WORDS = {
    Duration: "time",
    Size: "size",
    Address: "address",
    HttpUrl: "URL",
    AgentUrl: "URL",
    PemFile: "PEM file",
    dict: "mapping",
}
_JSON_TYPES = {"string": "text", "array": "list", "object": "mapping", "integer": "number", "number": "number"}
_FORMS = {"string": "text", "array": "a list", "integer": "a number"}
_BASES = {Service: ServiceSettings, GuardsSettings: dict[str, GuardSettings]}
"""For values that a plug-in reads: what all plug-ins of that kind take."""


class Place(NamedTuple):
    section: str
    key: str = ""
    """Within that section. Empty for the section's own group."""

    def beneath(self, name: str, kind: Any) -> "Place":
        by_name = ".NAME" if get_origin(_bare(kind)) is dict else "[]" if get_origin(_bare(kind)) is tuple else ""
        return Place(self.section, f"{self.key}.{name}{by_name}".lstrip("."))


class Section(NamedTuple):
    title: str
    group: type[Settings]
    about: str = ""
    base: type[Settings] = Settings
    """The fields that it has from this, unchanged, are left out."""


def page() -> Iterator[str]:
    plug_ins, told = PlugIns.installed(), meanings(Config)
    tops = sorted(Section(it.name, group, _about(it, told)) for it in fields(Config) if (group := _group_in(it.type)))
    families = {
        "Options of protocols": _family("Options of", plug_ins.protocols),
        "Options of sources": _family("Options via", plug_ins.sources),
        "Publish": _family("Publishing by", plug_ins.publishing),
        "Kinds of guard": _family("Guard", plug_ins.guards, GuardSettings),
        "Drivers": _family("Driver", plug_ins.drivers, ServiceSettings),
    }
    intros = (
        "An agent's `options`, by its `protocol`. The other protocols have none.",
        "A source's `options`, by its `via`. The other mechanisms have none.",
        f"Each of these is a key of `publish`, and takes `true` or `false`: {codes(plug_ins.publishing)}. "
        "Some take settings too.",
        "What each kind adds to, or changes in, the keys of [`guards`](#guards).",
        "What each `driver` adds to the keys of [`infrastructure`](#infrastructure).",
    )
    homes = _homes([*tops, *(it for family in families.values() for it in family)])
    yield from ("# Settings", _INTRO, "## Top level")
    yield table(_HEAD, (_top_row(it, told) for it in fields(Config)))
    yield f"Plug-ins add keys: see {', '.join(link(it.lower(), it) for it in families)}."
    for section in tops:
        yield from _section("##", section, homes)
    for (title, family), intro in zip(families.items(), intros, strict=True):
        yield from (f"## {title}", intro)
        for section in family:
            yield from _section("###", section, homes)


def _family(title: str, groups: Groups, base: type[Settings] = Settings) -> list[Section]:
    """Plug-ins that take the same settings share a section."""
    names = defaultdict(list)
    for name, group in sorted(groups.items()):
        names[group].append(name)
    return [Section(f"{title} {', '.join(names[it])}", it, base=base) for it in names if _own_fields(it, base)]


def _homes(sections: list[Section]) -> dict[type, Place]:
    homes: dict[type, Place] = {}
    waiting = deque((it.group, it.base, Place(it.title)) for it in sections)
    while waiting:
        group, base, place = waiting.popleft()
        if homes.setdefault(group, place) == place:
            inner = ((it, _group_in(it.type)) for it in _own_fields(group, base))
            waiting += [(kind, Settings, place.beneath(it.name, it.type)) for it, kind in inner if kind]
    return homes


def _section(level: str, section: Section, homes: dict[type, Place]) -> Iterator[str]:
    yield f"{level} {section.title}"
    if (home := homes[section.group]) != Place(section.title):
        yield f"As for {link(home.section[0].lower() + home.section[1:], home.section)}."
        return
    yield f"{section.about} {_short(section.group)}".strip()
    yield table(_HEAD, _rows(section.group, section.base, home, homes))


def _top_row(field: FieldInfo, told: dict[str, str]) -> tuple[str, ...]:
    has_section = _group_in(field.type) or field.name == "publish"
    key = link(f"`{field.name}`", field.name) if has_section else f"`{field.name}`"
    return key, _type(field.type), _default(field), told.get(field.name, "")


def _rows(group: Any, base: Any, place: Place, homes: dict[type, Place]) -> Iterator[tuple[str, ...]]:
    told = meanings(group)
    for field in _own_fields(group, base):
        key, about = f"`{f'{place.key}.{field.name}'.lstrip('.')}`", told.get(field.name, "")
        inner, beneath = _group_in(field.type), place.beneath(field.name, field.type)
        if inner is None:
            yield key, _type(field.type), _default(field), about
        elif (home := homes[inner]) == beneath:
            yield key, _type(field.type), _default(field), f"{about} {_short(inner)}"
            yield from _rows(inner, Settings, beneath, homes)
        else:
            same = link(f"`{home.key}` in “{home.section}”" if home.key else f"`{home.section}`", home.section)
            yield key, _type(field.type), _default(field), f"{about} Its keys are those of {same}."


def _own_fields(group: type[Settings], base: type[Settings]) -> list[FieldInfo]:
    inherited = {it.name: it.default for it in fields(base)}
    return [it for it in fields(group) if it.name not in inherited or it.default != inherited[it.name]]


def _bare(kind: Any) -> Any:
    kind = get_args(kind)[0] if get_origin(kind) in (Union, types.UnionType) else kind
    return _BASES.get(kind, kind)


def _group_in(kind: Any) -> type[Settings] | None:
    kind = _bare(kind)
    if get_origin(kind) in (dict, tuple):
        return _group_in(get_args(kind)[get_origin(kind) is dict])
    return kind if isinstance(kind, type) and issubclass(kind, Settings) else None


def _type(kind: Any) -> str:
    kind = _bare(kind)
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is dict:
        return "mapping" if arguments[1] is Any else f"{_type(arguments[1])}, by name"
    if origin is tuple:
        return f"list: {_type(arguments[0])}"
    if origin is Literal:
        return codes(arguments)
    if issubclass(kind, Settings):
        return "group"
    if kind in (bool, int):
        return "boolean" if kind is bool else "number"
    if named := next((_WORDS[it] for it in kind.__mro__ if it in _WORDS), ""):
        return named
    guessed = "object" if issubclass(kind, Struct) else "number" if issubclass(kind, float) else "string"
    return " or ".join(_JSON_TYPES[it] for it in FORMS.get(kind, {}).get("type", [guessed]) if it in _JSON_TYPES)


def _default(field: FieldInfo) -> str:
    if field.required:
        return "" if field.name == "guard" else "required"  # A guard's name stands for its kind.
    written = written_default(field.default)
    if written is None:
        return ""
    return codes(
        str(it).lower() if type(it) is bool else it for it in (written if type(written) is list else [written])
    )


def _short(group: type[Settings]) -> str:
    forms = defaultdict(list)
    for form, name in short_forms(group):
        forms[name].append(_FORMS.get(form))
    said = ", and ".join(f"{' or '.join(its)} alone is its `{name}`" for name, its in forms.items() if name)
    return said and f"{said[0].upper()}{said[1:]}."


def _about(field: FieldInfo, told: dict[str, str]) -> str:
    by_name = f" Each has these keys, beneath `{field.name}.NAME`." * (get_origin(_bare(field.type)) is dict)
    return told.get(field.name, "") + by_name
