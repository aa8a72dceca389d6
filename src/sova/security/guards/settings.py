"""The guards that the config names."""

import functools
from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Any, NamedTuple, Self

from sova.model.settings import BadSetting, check_name, suggest, within
from sova.security.guards.guard import Guard, GuardSettings


@functools.cache
def installed_guards() -> Mapping[str, EntryPoint]:
    return {entry.name: entry for entry in sorted(entry_points(group="sova.guards"), key=lambda it: it.name)}


class Configured(NamedTuple):
    name: str
    kind: type[Guard[Any]]
    settings: GuardSettings


class GuardsSettings(tuple[Configured, ...]):
    """In the order in which they run."""

    @classmethod
    def parse(cls, value: Any) -> Self:
        if not isinstance(value, Mapping):
            raise ValueError("expected `name: value` lines, like `keys: {guard: secrets}`")
        return cls(_configured(name, it) for name, it in value.items())


def _configured(name: Any, given: Any) -> Configured:
    """A guard that is named after its kind need not say so again."""
    check_name(str(name))
    with within(name):
        given = {"guard": given} if isinstance(given, str) else {} if given is None else given
        if not isinstance(given, Mapping):
            raise ValueError("expected `key: value` lines, like `guard: secrets`")
        if (entry := installed_guards().get(kind := str(given.get("guard", name)))) is None:
            raise BadSetting(("guard",), f"there is no such guard; {suggest(kind, list(installed_guards()))}")
        guard: type[Guard[Any]] = entry.load()
        return Configured(str(name), guard, guard.takes.read({**given, "guard": kind}))
