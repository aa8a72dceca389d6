"""Imports a file as `python FILE` would run it, once in a process, and finds its agents. Raises ConfigError."""

import functools
import importlib
import importlib.util
import inspect
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec
from msgspec.structs import replace

from sova.directory.settings import AgentSettings, Source
from sova.model import json
from sova.model.description import Description, Interface, Skill
from sova.model.errors import ConfigError
from sova.model.ids import digest
from sova.model.settings import check_name
from sova.protocols.python.decorator import MARK, Declared
from sova.protocols.python.signature import Signature

_modules: dict[Path, ModuleType] = {}
_given: dict[Source, "Hosted"] = {}
"""Functions that a program handed over itself, and that need not be in any file."""


class Hosted:
    shares_loop = False
    """It is part of an async program, whose own event loop the node runs on and whose objects it may use."""

    def __init__(self, source: Source, function: Callable[..., Any], declared: Declared) -> None:
        self.function, self.name = function, check_name(declared.name)
        self.place = f"{source.file}:{source.function}"
        self.signature = signature = Signature(function, self.name)
        given = {"visibility": declared.visibility, "concurrency": declared.concurrency}
        self.settings = AgentSettings.read({"python": source, **given})
        """For when no config names it."""
        self.concurrency = declared.concurrency
        about = declared.description or inspect.getdoc(function) or self.name.replace("_", " ")
        skill = Skill(self.name, self.name, about, declared.tags, declared.examples, input_schema=signature.schema)
        description = Description(
            self.name,
            about,
            declared.version,
            input_modes=signature.input_modes,
            skills=[skill],
            streams=True,
            interfaces=[Interface(protocol="a2a")],  # It has no wire of its own, and this one carries all that it says.
        )
        self.description = json.decoder(Description).decode(json.encode(description))  # As the store will read it.


def with_hosted(configured: Mapping[str, AgentSettings], sources: Sequence[Source]) -> dict[str, AgentSettings]:
    """The config's agents and those from the command line, once every function is known to be fit to serve."""
    agents = dict(configured)
    for name, settings in configured.items():
        if settings.python and (most := agent_at(settings.python).concurrency):
            agents[name] = replace(settings, concurrency=min(most, settings.concurrency))
    named: dict[str, Hosted] = {}
    for it in (hosted for source in sources for hosted in agents_in(source)):
        other = named.setdefault(it.name, it)
        if it.name in configured or other.function is not it.function:
            holder = "an agent in the config" if it.name in configured else other.place
            raise ConfigError(
                f"{it.place} and {holder} are both named {it.name!r}; rename one, as with @sova.agent(name=...)"
            )
    return agents | {name: it.settings for name, it in named.items()}


def agents_in(source: Source) -> list[Hosted]:
    """The one that is named, or all that the file defines. One that it only imports is not served unasked."""
    module = _module(source.file.resolve())
    marked = {name: it for name, it in vars(module).items() if inspect.getattr_static(it, MARK, None)}
    if source.function in marked:
        return [_hosted(source, module)]
    if source.function:
        choices = f"choose from {', '.join(marked)}" if marked else "put @sova.agent above a function"
        raise ConfigError(f"{source.file} has no agent {source.function!r}; {choices}")
    own = {id(it): name for name, it in marked.items() if it.__module__ == module.__name__}
    if not own:
        raise ConfigError(f"{source.file} defines no agent; put @sova.agent above a function")
    return [_hosted(Source(source.file, name), module) for name in own.values()]


def source_of(function: Callable[..., Any], *, shares_loop: bool = True) -> Source:
    if not (declared := getattr(function, MARK, None)):
        raise ConfigError(f"{getattr(function, '__name__', function)!r} is not an agent; put @sova.agent above it")
    source = Source(Path(f"<program {id(function)}>"), declared.name)
    _given[source] = _checked(source, function)
    _given[source].shares_loop = shares_loop
    return source


def agent_at(source: Source) -> Hosted:
    if source in _given:
        return _given[source]
    first, *others = found = agents_in(source)
    if others:
        names = ", ".join(it.place.rpartition(":")[2] for it in found)
        raise ConfigError(f"{source.file} has several agents; add a colon and one of {names}")
    return first


@functools.cache
def _hosted(source: Source, module: ModuleType) -> Hosted:
    return _checked(source, getattr(module, source.function))


def _checked(source: Source, function: Callable[..., Any]) -> Hosted:
    try:
        return Hosted(source, function, getattr(function, MARK))
    except (TypeError, NameError, ValueError, ConfigError, msgspec.MsgspecError) as error:
        raise ConfigError(f"{source.file}:{source.function} cannot be served: {error}") from None


def _module(file: Path) -> ModuleType:
    if file not in _modules:
        _check_siblings(file)
        if str(file.parent) not in sys.path:
            sys.path.insert(0, str(file.parent))
        importlib.invalidate_caches()
        try:
            _modules[file] = _import(file)
        except (Exception, SystemExit) as error:  # noqa: BLE001 - the file may do anything
            raise ConfigError(f"cannot import {file}:\n{_trace(error)}") from None
    return _modules[file]


def _import(file: Path) -> ModuleType:
    """Under its own name if that is free, so that a sibling which imports it gets the same module."""
    if _origin(sys.modules.get(file.stem)) == file:
        return sys.modules[file.stem]
    taken = file.stem in sys.modules or not file.stem.isidentifier()
    name = f"sova_hosted_{digest(str(file)).hex()[:8]}" if taken else file.stem
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _check_siblings(file: Path) -> None:
    """A process has one module of a name, so the file would silently be given another folder's."""
    folders = {it.parent for it in _modules} - {file.parent}
    for sibling in (*file.parent.glob("*.py"), *file.parent.glob("*/__init__.py")) if folders else ():
        own = sibling.relative_to(file.parent)
        other = _origin(sys.modules.get(own.parts[0].removesuffix(".py")))
        if sibling != file and any(other == folder / own for folder in folders):
            raise ConfigError(f"{sibling} has the name of {other}, which is imported already; rename one of them")


def _origin(module: ModuleType | None) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if file else None


def _trace(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [it for it in frames if it.filename != __file__ and not it.filename.startswith("<frozen")]
    return "".join((*traceback.format_list(theirs), *traceback.format_exception_only(error))).rstrip()
