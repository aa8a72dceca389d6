"""Writing a description in a format, and saying what that changed.

No format lists what it cannot hold. The written document is read back and compared with the description.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import asdict

from sova.formats.reader import Node, clipped
from sova.formats.registry import named, read_as
from sova.model import json
from sova.model.description import Description, Skill
from sova.model.json import Object

_ABOUT_THE_DOCUMENT = ("oddities", "unread", "format", "original")


class Written(NamedTuple):
    document: Object
    lost: list[str]
    """What the description has, and the document has not, or has in another form."""
    added: list[str]
    """What the format requires and had to be made up, or could not be."""


def write(description: Description, format: str) -> Written:
    """Raises Unusable if there is no such format."""
    target = named(format)
    document = target.write(description)
    again = read_as(format, Node(document))[0]
    lost = list(_missing(description, again, changes=True))
    lost += [f"{it} (in the original only)" for it in description.unread]
    added = [*_missing(again, description, changes=False), *again.oddities]
    if target.invents and description.skills:
        added.append(target.invents)
    return Written(document, lost, added)


def gathered(documents: Sequence[Object], format: str) -> Object | list[Object]:
    """Written documents as one value: a catalogue if the format has them, or else a list."""
    if len(documents) == 1:
        return documents[0]
    gather = named(format).gather
    return gather(documents) if gather else list(documents)


def _missing(source: Description, other: Description, *, changes: bool) -> Iterator[str]:
    for name, value in asdict(source).items():
        if name == "skills":
            yield from _missing_of_skills(source.skills, other.skills, changes)
        elif name not in _ABOUT_THE_DOCUMENT:
            yield from (f"{path}: {how}" for path, how in _gaps(name, value, getattr(other, name), changes))


def _gaps(path: str, value: Any, other: Any, changes: bool) -> Iterator[tuple[str, str]]:
    """The parts of a value that the other lacks. With `changes`, also those that it has in another form."""
    if value is None or value is False or value in ("", (), [], {}) or value == other:
        return
    if path.endswith("unknown"):
        yield from ((path[:-7] + clipped(key), _brief(it)) for key, it in value.items() if key not in (other or {}))
    elif isinstance(value, Struct):
        for name, item in asdict(value).items():
            yield from _gaps(f"{path}.{name}", item, getattr(other, name, None), changes)
    elif isinstance(value, list | tuple):
        yield from _gaps_in_list(path, value, other or (), changes)
    elif not other:
        yield path, _brief(value)
    elif changes:
        is_cut = type(value) is str and value.startswith(other.removesuffix("…"))
        yield path, f"cut to {len(other)} characters" if is_cut else f"{_brief(value)} became {_brief(other)}"


def _gaps_in_list(path: str, items: Sequence[Any], others: Sequence[Any], changes: bool) -> Iterator[tuple[str, str]]:
    same = {json.encode(it) for it in others}
    alike = {_label(it): it for it in others}
    absent = []
    differences: dict[str, str] = {}
    for item in (it for it in items if json.encode(it) not in same):
        if _label(item) in alike:
            differences.update(_gaps(f"{path}[]", item, alike[_label(item)], changes))
        else:
            absent.append(_label(item))
    if absent:
        yield path, _some(absent)
    yield from differences.items()


def _missing_of_skills(skills: Sequence[Skill], others: Sequence[Skill], changes: bool) -> Iterator[str]:
    """Skills are paired by id or name, and their fields counted, since there may be hundreds."""
    by_word = {word: it for it in reversed(others) for word in (it.name, it.id) if word}
    absent = []
    counts: Counter[str] = Counter()
    for index, skill in enumerate(skills):
        beside = others[index] if len(skills) == len(others) else Skill()
        is_beside = {skill.id, skill.name} & {beside.id, beside.name} - {""}
        other = beside if is_beside else by_word.get(skill.id) or by_word.get(skill.name)
        if other is None:
            absent.append(skill.id or skill.name)
        else:
            counts.update(path for path, _ in _gaps("skills[]", skill, other, changes))
    if absent:
        yield f"skills: {_some(absent)}"
    yield from (f"{path}: in {count} of {len(skills)}" for path, count in counts.items())


def _label(item: Any) -> str:
    """Text stands for itself, and a record for its first field, or a package for its name."""
    if not isinstance(item, Struct):
        return str(item)
    return str(getattr(item, "name" if hasattr(item, "registry") else item.__struct_fields__[0]))


def _some(labels: list[str]) -> str:
    return ", ".join(map(clipped, labels[:3])) + (f" and {len(labels) - 3} more" if len(labels) > 3 else "")


def _brief(value: Any) -> str:
    return clipped(json.encode(value).decode())
