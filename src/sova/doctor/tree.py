"""Every value in a config, with its key, so that a check covers settings that are added later."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sova.config import Config
from sova.discovery.publisher import read_publishing
from sova.discovery.target import Target
from sova.infrastructure.service import Service
from sova.model.settings import Settings
from sova.net.address import HttpUrl
from sova.security.guards.settings import GuardsSettings


class Leaf(NamedTuple):
    path: tuple[str, ...]
    value: Any
    group: Settings
    """The nearest that holds it."""

    @property
    def key(self) -> str:
        return ".".join(self.path)


def leaves(config: Config) -> list[Leaf]:
    found = [it for it in _walk(config, (), config) if it.path[0] != "publish"]
    return [*found, *_walk(read_publishing(config.publish), ("publish",), config)]


def _walk(value: Any, path: tuple[str, ...], group: Settings) -> Iterator[Leaf]:
    if isinstance(value, Settings):
        for name in value.__struct_fields__:
            yield from _walk(getattr(value, name), (*path, name), value)
    elif isinstance(value, Service):
        yield from _walk(value.settings, path, group)
    elif isinstance(value, GuardsSettings):
        yield from _walk({it.name: it.settings for it in value}, path, group)
    elif isinstance(value, Mapping):
        for name, item in value.items():
            yield from _walk(item, (*path, str(name)), group)
    elif type(value) is tuple:
        for item in value:
            yield from _walk(item, path, group)
    elif isinstance(value, Target):
        if value.kind == "url":
            yield Leaf(path, HttpUrl(value.text), group)
    elif value is not None:
        yield Leaf(path, value, group)
