"""Shows a task as it goes: its results on standard output, its progress on standard error."""

import asyncio
import sys
from collections.abc import Iterable
from pathlib import Path

from msgspec import UNSET

from sova.cli.output import inert, is_kept, say, show, show_json
from sova.model import json
from sova.model.content import Part
from sova.model.lifecycle import FINAL, PAUSED, State
from sova.model.task import WAITS_UNTIL, Task, Update
from sova.protocols.python.values import File, chunks_by_file
from sova.sdk.follower import Follower, Output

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
        self._folder, self._as_json, self._quiet = folder, as_json, quiet or as_json
        self._follower = Follower()
        self._mid_line, self._exact = False, is_kept(sys.stdout)
        self._flushing: asyncio.Handle | None = None
        self._unwritable: OSError | None = None
        self.linked: list[Part] = []
        """Files that are to be saved, and came by address."""

    @property
    def task(self) -> Task | None:
        return self._follower.task

    def update(self, update: Update) -> None:
        if self._as_json:
            from sova.protocols.a2a.wire import V10

            key, shape = V10.updates[type(update)]
            show_json({key: shape.write(update)})
        for news in self._follower.news(update):
            if isinstance(news, Output):
                self._result(news.parts, continued=news.continued)
            elif news.message is not None:
                self._status(news.state, news.message.parts)

    def _status(self, state: State, parts: list[Part]) -> None:
        if not self._quiet:
            self.end_line()
            say(words(parts).rstrip("\n"))
        if state in PAUSED:
            self._save(parts)  # The question may be about them.

    def _result(self, parts: list[Part], *, continued: bool) -> None:
        for part in parts if not self._quiet else ():
            if part.raw is not None and self._folder is not None:
                continue  # It is reported when it is saved.
            if part.text is None or not continued:
                self.end_line()
            if text := words([part]):
                self._write(text)
                self._mid_line, continued = not text.endswith("\n"), True

    def _write(self, text: str) -> None:
        """All the chunks that have arrived together leave in one write."""
        if self._unwritable:
            raise self._unwritable
        sys.stdout.write(text if self._exact else inert(text))
        if self._flushing is None:
            self._flushing = asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        self._flushing = None
        try:
            sys.stdout.flush()
        except OSError as error:
            self._unwritable = error

    def end_line(self) -> None:
        if self._mid_line:
            show("")
            self._mid_line = False
        sys.stdout.flush()  # What is said next must not overtake it.

    def conversation(self, task: Task) -> None:
        for message in filter(None, (*task.history, task.status.message)):
            show(f"\n{message.role}: {words(message.parts).rstrip()}")
        for artifact in task.artifacts.values():
            show(f"\nartifact {artifact.name or artifact.id}:\n{words(artifact.parts).rstrip()}")

    def finish(self) -> int:
        """Saves the files and returns the exit code."""
        self.end_line()
        task = self.task
        if self._follower.reply is not None:
            self._save(self._follower.reply.parts)
        if task is None:
            return 0
        self.save_files(task, with_status=task.status.state not in PAUSED)
        if task.status.state is State.COMPLETED:
            return 0
        if task.status.state not in FINAL and WAITS_UNTIL in (task.metadata or ()):
            return WAITING
        if task.status.state not in PAUSED:
            say(f"sova: task {task.id} is {task.status.state}")
        return WAITING if task.status.state in PAUSED else FAILED

    def save_files(self, task: Task, *, with_status: bool = True) -> None:
        for artifact in task.artifacts.values():
            self._save(artifact.parts)
        if with_status and task.status.message is not None:
            self._save(task.status.message.parts)

    def _save(self, parts: list[Part]) -> None:
        self.linked += [it for it in parts if it.url and self._folder is not None]
        for chunks in chunks_by_file(parts) if self._folder is not None else ():
            path = File.of(chunks).save(self._folder or Path())
            say(f"Saved {path}" + (f", joined from {len(chunks)} parts" if len(chunks) > 1 else ""))
