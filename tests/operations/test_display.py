"""What `sova call` writes, when its output is not a terminal."""

import asyncio
import os
from contextlib import redirect_stderr, redirect_stdout, suppress

import pytest

from sova.cli.display import Display
from sova.model.content import Artifact, Message, Part
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate, Status, StatusUpdate, Task


def begun():
    display = Display(None)
    display.update(Task(Status(State.WORKING), "t", "c"))
    return display


def line(text):
    return ArtifactUpdate(Artifact("a", [Part(f"{text}\n")]), append=True)


async def test_results_and_progress_keep_their_order_in_one_log(tmp_path):
    log = tmp_path / "log"
    with log.open("a") as out, log.open("a") as errors, redirect_stdout(out), redirect_stderr(errors):
        display = begun()
        display.update(line("one"))
        display.update(StatusUpdate(Status(State.WORKING, Message(parts=[Part("two")]))))
        await asyncio.sleep(0)
    assert log.read_text() == "one\ntwo\n"


async def test_a_reader_that_has_gone_ends_the_command_at_the_next_chunk():
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as out, redirect_stdout(out):
        display = begun()
        display.update(line("one"))
        await asyncio.sleep(0)
        try:
            with pytest.raises(BrokenPipeError):
                display.update(line("two"))
        finally:
            with suppress(BrokenPipeError):
                out.close()
