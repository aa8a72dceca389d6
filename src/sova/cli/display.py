"""Shows a task as it goes: its results on standard output, its progress on standard error."""

import itertools
import mimetypes
import re
from collections.abc import Iterable
from pathlib import Path

from msgspec import UNSET

from sova.cli.output import say, show, show_json
from sova.model import json
from sova.model.content import Message, Part
from sova.model.errors import SovaError
from sova.model.lifecycle import PAUSED, State
from sova.model.task import ArtifactUpdate, Status, StatusUpdate, Task, Update

FAILED, WAITING = 1, 3
"""Exit codes. 2 is for a mistake on the command line."""


def words(parts: Iterable[Part]) -> str:
    return "".join(part.text if part.text is not None else _line(part) for part in parts)


def _line(part: Part) -> str:
    if part.data is not UNSET:
        return json.encode(part.data).decode() + "\n"
    return (
        f"{part.url}\n" if part.url else f"[file {part.filename or part.media_type}, {len(part.raw or b''):,} bytes]\n"
    )


class Display:
    def __init__(self, folder: Path | None, *, as_json: bool = False, quiet: bool = False) -> None:
        """With `as_json`, each update is one line of A2A 1.0. With `quiet`, nothing is shown."""
        self.task: Task | None = None
        self._folder, self._as_json, self._quiet = folder, as_json, quiet or as_json
        self._reply: Message | None = None
        self._mid_line = False

    def update(self, update: Update) -> None:
        if self._as_json:
            from sova.protocols.a2a.wire import V10

            key, shape = V10.updates[type(update)]
            show_json({key: shape.write(update)})
        if isinstance(update, Message):
            self._reply = update
            self._result(update.parts)
        elif isinstance(update, Task):
            self._catch_up(update)
        elif self.task is not None:
            self.task.apply(update)
            if isinstance(update, ArtifactUpdate):
                self._result(update.artifact.parts, continued=update.append)
            elif isinstance(update, StatusUpdate):
                self._status(update.status)

    def _catch_up(self, task: Task) -> None:
        """Shows what is new in a snapshot, which a follow-up and a resumed stream may both start with."""
        earlier, self.task = self.task, task
        for artifact in task.artifacts.values():
            known = earlier.artifacts.get(artifact.id) if earlier else None
            self._result(artifact.parts[len(known.parts) if known else 0 :], continued=known is not None)
        if earlier is None or earlier.status != task.status:
            self._status(task.status)

    def _status(self, status: Status) -> None:
        if status.message is None:
            return
        if status.state is State.COMPLETED and not (self.task and self.task.artifacts):
            self._result(status.message.parts)
        elif not self._quiet:
            self.end_line()
            say(words(status.message.parts).rstrip("\n"))
        if status.state in PAUSED:
            self._save(status.message.parts)  # The question may be about them.

    def _result(self, parts: list[Part], *, continued: bool = False) -> None:
        for part in parts if not self._quiet else ():
            if part.raw is not None and self._folder is not None:
                continue  # It is reported when it is saved.
            if part.text is None or not continued:
                self.end_line()
            if text := words([part]):
                show(text, end="")
                self._mid_line, continued = not text.endswith("\n"), True

    def end_line(self) -> None:
        if self._mid_line:
            show("")
            self._mid_line = False

    def conversation(self, task: Task) -> None:
        for message in filter(None, (*task.history, task.status.message)):
            show(f"\n{message.role}: {words(message.parts).rstrip()}")
        for artifact in task.artifacts.values():
            show(f"\nartifact {artifact.name or artifact.id}:\n{words(artifact.parts).rstrip()}")

    def finish(self) -> int:
        """Saves the files and returns the exit code."""
        self.end_line()
        task = self.task
        if self._reply is not None:
            self._save(self._reply.parts)
        if task is None:
            return 0
        self.save_files(task, with_status=task.status.state not in PAUSED)
        if task.status.state is State.COMPLETED:
            return 0
        if task.status.state not in PAUSED:
            say(f"sova: task {task.id} is {task.status.state}")
        return WAITING if task.status.state in PAUSED else FAILED

    def save_files(self, task: Task, *, with_status: bool = True) -> None:
        for artifact in task.artifacts.values():
            self._save(artifact.parts)
        if with_status and task.status.message is not None:
            self._save(task.status.message.parts)

    def _save(self, parts: list[Part]) -> None:
        files: list[tuple[Part, list[bytes]]] = []
        for part in parts if self._folder is not None else ():
            if part.raw is None:
                continue
            if not files or not _continues(files[-1][0], part):
                files.append((part, []))
            files[-1][1].append(part.raw)
        for first, chunks in files:
            path = _write_new(self._folder or Path(), _safe_name(first), chunks)
            say(f"Saved {path}" + (f", joined from {len(chunks)} parts" if len(chunks) > 1 else ""))


def _continues(first: Part, part: Part) -> bool:
    """A2A does not mark a file's chunks. They are taken to be parts in a row with no other name or type."""
    return part.filename in ("", first.filename) and part.media_type in ("", first.media_type)


def _safe_name(part: Part) -> Path:
    """An agent chooses no folder, and makes no hidden file."""
    name = re.sub(r"[^\w .+=@,()-]", "_", re.split(r"[/\\]", part.filename)[-1])[-60:].lstrip(". -")
    return Path(name or "file" + (mimetypes.guess_extension(part.media_type) or ".bin"))


def _write_new(folder: Path, name: Path, chunks: list[bytes]) -> Path:
    """Never overwrites: a name that is taken gets a number."""
    for number in itertools.count(1):
        path = folder / (name if number == 1 else f"{name.stem}-{number}{name.suffix}")
        try:
            if not folder.is_dir():
                folder.mkdir(parents=True)
            with path.open("xb") as file:
                file.writelines(chunks)
            return path
        except OSError as error:
            if not (isinstance(error, FileExistsError) and folder.is_dir()):
                raise SovaError(f"cannot save {path}: {error.strerror}") from None
    raise AssertionError
