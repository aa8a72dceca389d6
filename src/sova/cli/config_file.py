"""Adding agents to a config file that a person also edits."""

import io
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError
from ruamel.yaml.scalarstring import DoubleQuotedScalarString

from sova import config
from sova.model.errors import ConfigError
from sova.model.json import Object

_PLAIN = re.compile(r"[A-Za-z/][\w./@-]*", re.ASCII)


class ConfigFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_new = not path.exists()
        try:
            self._text = "" if self.is_new else path.read_bytes().decode()
            self._text = re.sub("\r(?!\n)", "\n", self._text)  # YAML takes it for the end of a line.
            self._data: Any = _yaml().load(self._text) or {}
            self.agents: Object = dict(_plain(self._data.get("agents") or {}))
        except (OSError, YAMLError, ValueError, TypeError, AttributeError, RecursionError):
            config.load(path)  # It says what is wrong, and where.
            raise ConfigError(f"{path} cannot be edited; save it as UTF-8") from None

    def add(self, added: Object, *, secret: bool) -> bool:
        """Returns whether others could read the file before, and no longer can."""
        wanted = {**_plain(self._data), "agents": self.agents | added}
        for text in self._drafts({name: _styled(it) for name, it in added.items()}):
            with suppress(YAMLError):
                if _plain(_yaml().load(text)) == wanted:
                    return self._write(text.encode(), secret=secret)
        raise ConfigError(f"agents cannot be added to {self.path} without changing what else it says; add them by hand")

    def _drafts(self, added: Object) -> Iterator[str]:
        """New lines leave every other byte as it is. A round trip keeps less, but also takes `agents: {...}`."""
        newline = "\r\n" if "\r\n" in self._text else "\n"
        lines = self._text.removesuffix("\n").split("\n") if self._text else []
        end, indent, heading = len(lines), 2, ["agents:"]
        if "agents" in self._data:
            start, heading = self._data.lc.key("agents")[0], []
            following = (self._data.lc.key(it) for it in self._data)
            end = min((it[0] for it in following if it and it[0] > start), default=end)
            while end > start + 1 and (lines[end - 1].startswith("#") or not lines[end - 1].strip()):
                end -= 1  # A comment at the margin is about what follows.
            indent = max(2, self._data["agents"].lc.col) if self.agents else 2
        block = [" " * indent + it for it in _dump(added, indent).splitlines()]
        inserted = [it + newline[:-1] for it in (*heading, *block)]
        yield "\n".join([*lines[:end], *inserted, *lines[end:], ""])
        document = _yaml().load(self._text) or CommentedMap()
        document["agents"] = document.get("agents") or CommentedMap()
        document["agents"].update(added)
        yield _dump(document, 2).replace("\r\n", "\n").replace("\n", newline)

    def _write(self, content: bytes, *, secret: bool) -> bool:
        """In one step, so that a running node never reads half of it."""
        target = self.path.resolve()
        try:
            with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as folder:
                draft, before = Path(folder, "draft"), None if self.is_new else target.stat()
                mode = stat.S_IMODE(before.st_mode) if before else 0o600
                with draft.open("wb") as file:
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                draft.chmod(mode & 0o600 if secret else mode)
                if before:
                    os.chown(draft, before.st_uid, before.st_gid)
                draft.replace(target)
        except OSError as error:
            raise ConfigError(f"cannot write {self.path}: {error.strerror}") from None
        return secret and bool(mode & 0o077)


def _yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 1 << 20
    return yaml


def _dump(document: Any, indent: int) -> str:
    yaml, text = _yaml(), io.StringIO()
    yaml.indent(mapping=min(indent, 8), sequence=4, offset=2)
    yaml.dump(document, text)
    return text.getvalue()


def _plain(value: Any) -> Any:
    """ruamel's own mappings compare by order, and without what `<<` has merged in."""
    if isinstance(value, dict):
        return {key: _plain(value[key]) for key in value}
    return list(map(_plain, value)) if isinstance(value, list) else value


def _styled(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _styled(it) for key, it in value.items()}
    if isinstance(value, list):
        line = CommentedSeq(map(_styled, value))
        line.fa.set_flow_style()
        return line
    return DoubleQuotedScalarString(value) if isinstance(value, str) and not _PLAIN.fullmatch(value) else value
