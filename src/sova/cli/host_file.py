"""A desktop host's list of MCP servers, and the settings that each of them stands for."""

import os
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import pyjson5

from sova.model.errors import InvalidParams
from sova.model.json import Object

_LIST = re.compile(r"""\b(mcpServers|servers)["']?\s*:""")
_OBJECT = re.compile(r"[\ufeff\s]*[{/]")
_VARIABLE = re.compile(r"(\$\{[^}]*\})")
_URLS = ("url", "serverUrl", "httpUrl")
_KINDS = ("type", "transport", "transportType")
_CARRIED = {"command", "args", "env", "cwd", "headers", "disabled", "enabled", *_URLS, *_KINDS}
_NEEDED = {
    "envFile": "Sova reads no `envFile`; put its variables under `env`",
    **dict.fromkeys(
        ("disabledTools", "excludeTools", "includeTools"), "it hides some tools, and Sova would serve them all"
    ),
}
_PROJECT_FOLDERS = (".vscode", ".cursor")
_EXPAND_BARE = (".mcp.json", ".claude.json")
"""Claude Code's files. Other hosts pass `${NAME}` on as it is, and programs such as mcp-remote rely on that."""


@dataclass(frozen=True, slots=True)
class HostFile:
    path: Path
    servers: Object
    defaults: dict[str, str]
    """Of VS Code's `inputs`, by id."""

    @classmethod
    def read(cls, path: Path, text: str) -> Self | None:
        """None for any other kind of document."""
        if not (_OBJECT.match(text) and (sign := _LIST.search(text))):
            return None
        try:
            document = pyjson5.decode(text)
        except pyjson5.Json5Exception as error:  # Its text may quote a secret.
            if sign[1] == "servers" and '"command"' not in text:
                return None
            near = re.search(r"near (\d+)", error.message or "")
            line = text.count("\n", 0, int(near[1]) - 1 if near else len(text)) + 1
            raise InvalidParams(f"line {line} is not valid JSON; check its commas, quotes and backslashes") from None
        if type(document) is not dict:
            return None
        section = document["mcp"] if type(document.get("mcp")) is dict else document  # As in VS Code's settings.
        only_servers = section.keys() <= {"servers", "inputs", "sandbox", "$schema"}  # AsyncAPI has `servers` too.
        servers = document.get("mcpServers", section.get("servers") if only_servers else None)
        if type(servers) is not dict:
            return None
        inputs = section["inputs"] if type(section.get("inputs")) is list else ()
        defaults = {str(it.get("id")): str(it["default"]) for it in inputs if type(it) is dict and "default" in it}
        return cls(Path(os.path.normpath(path.absolute())), servers, defaults)

    @property
    def project(self) -> Path | None:
        """The folder in which the host would start the servers, if the file belongs to one."""
        folder = self.path.parent
        if folder.name in _PROJECT_FOLDERS and folder.parent != Path.home():
            return folder.parent
        return folder if self.path.name == ".mcp.json" else None


class Skipped(Exception):
    """An entry that should not be imported, as against one that cannot be."""


@dataclass(slots=True)
class Translation:
    """Of one entry."""

    file: HostFile
    resolved: bool = False
    """Gives the settings as a node would have read them, and not as they are written in its config."""
    notes: list[str] = field(default_factory=list)

    def settings(self, entry: Any) -> Object:
        """Raises Skipped, or InvalidParams."""
        if type(entry) is not dict:
            raise InvalidParams("expected an object with a `command` or a `url`")
        if str(entry.get("disabled")).lower() == "true" or entry.get("enabled") is False:
            raise Skipped("it is disabled")
        if problem := next((problem for key, problem in _NEEDED.items() if entry.get(key)), None):
            raise InvalidParams(problem)
        if left := [f"`{key}`" for key, value in entry.items() if value and key not in _CARRIED]:
            self.notes.append(f"left out, since Sova has no such setting: {', '.join(left)}")
        url = next(filter(None, map(entry.get, _URLS)), None)
        if bool(url) == bool(entry.get("command")):
            raise InvalidParams("expected either a `command` or a `url`")
        return self._remote(url, entry) if url else self._local(entry)

    def _remote(self, url: Any, entry: Object) -> Object:
        headers = self._mapping(entry, "headers")
        return {"url": self._text(url, "url"), "protocol": "mcp"} | ({"auth": {"headers": headers}} if headers else {})

    def _local(self, entry: Object) -> Object:
        program, arguments = entry["command"], entry.get("args") or []
        if type(program) is not str or type(arguments) is not list:
            raise InvalidParams("expected text in `command`, and a list in `args`")
        words = [*([program] if arguments else _words(program)), *arguments]
        if _is_bridge([str(it) for it in words]):
            raise Skipped("it is `sova mcp` itself")
        settings: Object = {"command": [self._text(it, "args") for it in words]}
        if env := self._mapping(entry, "env"):
            settings["env"] = env
        folder = self._text(entry["cwd"], "cwd") if entry.get("cwd") else ""
        if folder.startswith(("/", "~", "${")):
            settings["cwd"] = folder
        elif folder or self.file.project:
            settings["cwd"] = str(Path(self._literal(str(self.file.project or self.file.path.parent)), folder))
        return settings

    def _mapping(self, entry: Object, key: str) -> dict[str, str]:
        if type(given := entry.get(key) or {}) is not dict:
            raise InvalidParams(f"expected an object in `{key}`")
        return {name: self._text(value, key) for name, value in given.items() if value is not None}

    def _text(self, value: Any, key: str) -> str:
        if type(value) in (bool, int, float):
            return str(value).lower()
        if type(value) is not str:
            raise InvalidParams(f"expected text in `{key}`")
        text = ""
        for piece, is_variable in self._pieces(value):
            if is_variable and text.endswith("$") and not self.resolved:
                raise InvalidParams(f"the config cannot hold a $ just before a variable, as `{key}` has")
            text += piece
        return text

    def _pieces(self, value: str) -> Iterator[tuple[str, bool]]:
        for number, piece in enumerate(_VARIABLE.split(value)):
            if number % 2 == 0:
                yield piece, False
                continue
            name, default = self._meaning(piece[2:-1])
            if name and os.environ.get(name):
                self.notes.append(f"Sova needs {name} in its environment")
                yield os.environ[name] if self.resolved else f"${{{name}}}", True
            elif default is not None:
                yield self._literal(default), False
            else:  # Written all the same, it would keep the whole config from loading.
                raise InvalidParams(f"it needs the environment variable {name}; export that here and for Sova")

    def _meaning(self, inner: str) -> tuple[str, str | None]:
        """The environment variable that `${inner}` stands for, if any, and the text to use without it."""
        kind, _, rest = inner.partition(":")
        if kind == "env" and rest.isidentifier():
            return rest, None
        if kind == "input" and rest:
            return re.sub(r"\W|^(?=\d)", "_", rest, flags=re.ASCII).upper(), self.file.defaults.get(rest)
        project = self.file.project
        known = {"userHome": Path.home(), "pathSeparator": "/", "/": "/"}
        known |= {"workspaceFolder": project, "workspaceFolderBasename": project.name} if project else {}
        if inner in known:
            return "", str(known[inner])
        if kind.startswith("workspace") or (rest and kind in ("env", "config", "command")):
            raise InvalidParams(f"only the host knows what ${{{inner}}} stands for; write it out")
        if self.file.path.name in _EXPAND_BARE and kind.isidentifier() and rest[:1] in ("", "-"):
            return kind, rest[1:] if rest else None
        self.notes.append("a `${...}` in it stays as text; to have Sova fill it in, remove one $ in the config")
        return "", f"${{{inner}}}"

    def _literal(self, text: str) -> str:
        return text if self.resolved else _VARIABLE.sub(r"$\1", text)


def _words(command: str) -> list[str]:
    """Cursor takes a whole line as the command, while a path may hold a space."""
    try:
        return [command] if os.path.lexists(command) or "\\" in command else shlex.split(command)
    except ValueError:
        raise InvalidParams("a quote in `command` is not closed") from None


def _is_bridge(words: list[str]) -> bool:
    names = [re.split(r"[/\\]", it)[-1].removesuffix(".exe") for it in words]
    return ("sova", "mcp") in pairwise(names)
