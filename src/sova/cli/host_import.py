"""`sova add FILE` for a desktop host's MCP servers. They go into the config, the only place that may name a command."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from sova.cli.config_file import ConfigFile
from sova.cli.connect import Session
from sova.cli.host_file import HostFile, Skipped, Translation
from sova.cli.output import command_line, say, show, show_json
from sova.config import Config
from sova.home import Home
from sova.model.errors import ConfigError, InvalidParams, SovaError
from sova.model.ids import slug
from sova.model.json import Object
from sova.model.paths import relative_to
from sova.model.settings import NAME, BadSetting

_IDENTITY = ("command", "env", "cwd", "url", "auth")
_SECRET_WORD = re.compile(r"key|token|secret|passw|bearer|://[^/]*@|\?", re.IGNORECASE)


@dataclass(slots=True)
class Outcome:
    server: str
    result: Literal["added", "present", "skipped", "refused"]
    agent: str = ""
    notes: list[str] = field(default_factory=list)


def import_servers(session: Session, files: Sequence[HostFile], path: Path, name: str | None, extra: Object) -> bool:
    """Whether none was refused. `extra` are settings for them all."""
    entries = [(file, server, entry) for file in files for server, entry in file.servers.items()]
    if not entries:
        raise InvalidParams(f"{files[0].path} lists no MCP server")
    if name and len(entries) > 1:
        raise InvalidParams("--name is for one agent, and these are several servers")
    if not path.parent.is_dir():
        raise ConfigError(f"cannot write {path}: there is no such folder")
    work = _Import(session, ConfigFile(path), extra)
    outcomes = [work.take(file, server, entry, name) for file, server, entry in entries]
    tightened = bool(work.added) and work.target.add(work.added, secret=any(map(_is_secret, work.added.values())))
    if session.as_json:
        show_json({"config": str(path), "servers": list(map(asdict, outcomes))})
    else:
        for outcome in outcomes:
            _tell(outcome, path)
        if work.added and work.target.is_new:
            say(f"The file is new, so start or restart Sova: {command_line('serve', '--config', str(path))}")
        elif work.added:
            say("A Sova that runs on this file picks the change up by itself.")
    if tightened:
        say(f"{path} now holds secrets, so only its owner can read it.")
    return all(it.result != "refused" for it in outcomes)


class _Import:
    def __init__(self, session: Session, target: ConfigFile, extra: Object) -> None:
        self.target, self._session, self._extra = target, session, extra
        self.added: Object = {}

    def take(self, file: HostFile, server: str, entry: Any, name: str | None) -> Outcome:
        name = name or (server if NAME.fullmatch(server) else slug(server))
        try:
            translation = Translation(file)
            settings = translation.settings(entry) | self._extra
            known = self.target.agents | self.added
            if same := [it for it in known if _identity(known[it]) == _identity(settings)]:
                return Outcome(server, "present", name if name in same else same[0])
            if name in known or self._was_added(name):
                raise InvalidParams(f"another agent is named {name!r}; rename or remove one of the two")
            with relative_to(self.target.path.parent):
                Config.read({"agents": {name: Translation(file, resolved=True).settings(entry) | self._extra}})
        except Skipped as reason:
            return Outcome(server, "skipped", notes=[str(reason)])
        except (InvalidParams, BadSetting) as error:
            return Outcome(server, "refused", notes=[str(error).removeprefix(f"agents.{name}.")])
        self.added[name] = settings
        return Outcome(server, "added", name, list(dict.fromkeys(translation.notes)))

    def _was_added(self, name: str) -> bool:
        """To a node that runs here, which would let the config's agent take its place."""
        with suppress(SovaError):
            if Home(self._session.data).is_serving():
                return bool(self._session.api("GET", "agents", name)["source"] == "api")
        return False


def _identity(settings: Any) -> list[Any]:
    """Settings that someone has added since do not make it another agent."""
    settings = settings if isinstance(settings, dict) else {"url": settings}
    return [settings.get(key) or None for key in _IDENTITY]


def _is_secret(settings: Object) -> bool:
    words = (settings.get("url", ""), *settings.get("command", ()))
    return "env" in settings or "auth" in settings or any(map(_SECRET_WORD.search, words))


def _tell(outcome: Outcome, path: Path) -> None:
    renamed = "" if outcome.agent == outcome.server else f" as {outcome.agent}"
    if outcome.result == "refused":
        say(f"sova: {outcome.server} cannot be added: {outcome.notes[0]}")
    elif outcome.result == "skipped":
        say(f"{outcome.server} is skipped: {outcome.notes[0]}")
    else:
        show(f"{outcome.server} is {'added to' if outcome.result == 'added' else 'already in'} {path}{renamed}")
        for note in outcome.notes:
            say(f"  {note}")
