"""A user's store must open in every later version of Sova, and be safe from every earlier one."""

import contextlib
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest
import sqlalchemy as sql
from alembic.script import ScriptDirectory

from sova.model.content import Artifact, Message, Part, Request, Role
from sova.model.errors import ConfigError
from sova.model.ids import derived_id, digest
from sova.model.lifecycle import Delivery, State
from sova.model.task import ArtifactUpdate, Entry, Fault, Note, Status, StatusUpdate, Turn
from sova.store import Store, migrations, schema
from sova.store.records import Change
from tests.store.changes import notes, opened, task, write

# A page as format 0001 has it, with every field of every event. Never edit it: add a sample for a new format.
PAGE_0001 = rb"""[
[1, {"type": "turn", "deadline": 1798880000.5, "fingerprint": "AP8=", "references": ["theirs"],
  "before": {"state": "input-required"},
  "request": {"accepted_output_modes": ["text/plain"], "extensions": ["urn:asked"], "trace": {"traceparent": "00"},
    "metadata": {"a": 1}, "unknown": {"b": 2}, "unknown_options": {"c": 3},
    "message": {"id": "m", "context_id": "talk", "task_id": "t", "reference_task_ids": ["ours"],
      "extensions": ["urn:used"], "metadata": {"d": 4}, "unknown": {"e": 5},
      "parts": [{"text": "a\u0000b"}, {"url": "urn:file"}, {"data": null},
        {"data": [9007199254740993, 0.10000000000000000001, 1.0]},
        {"raw": "AP8=", "media_type": "image/png", "filename": "f", "metadata": {"f": 6}, "unknown": {"g": 7}}]}}}],
[2, {"type": "note", "history": [{"role": "agent"}], "extensions": ["urn:active"],
  "metadata": {"h": 8}, "unknown": {"i": 9}}],
[3, {"type": "artifact", "task_id": "t", "context_id": "talk", "append": true, "last_chunk": true,
  "metadata": {"j": 10}, "unknown": {"k": 11},
  "artifact": {"id": "a", "parts": [{"text": ""}], "name": "n", "description": "d", "extensions": ["urn:made"],
    "metadata": {"l": 12}, "unknown": {"m": 13}}}],
[4294967297, {"type": "status", "task_id": "t", "context_id": "talk", "metadata": {"n": 14}, "unknown": {"o": 15},
  "status": {"state": "failed", "message": {"id": "s"}, "timestamp": "2027-01-02T10:00:00.000001Z",
    "unknown": {"p": 16}},
  "reply": {"id": "r"}, "fault": {"reason": "AGENT_UNREACHABLE", "text": "gone"}}]
]"""


def log_0001():
    parts = [
        *(Part(text="a\0b"), Part(url="urn:file"), Part(data=None)),
        Part(data=[2**53 + 1, Decimal("0.10000000000000000001"), 1.0]),
        Part(raw=b"\0\xff", media_type="image/png", filename="f", metadata={"f": 6}, unknown={"g": 7}),
    ]
    message = Message("m", Role.USER, parts, "talk", "t", ["ours"], ["urn:used"], {"d": 4}, {"e": 5})
    request = Request(message, ["text/plain"], ["urn:asked"], {"traceparent": "00"}, {"a": 1}, {"b": 2}, {"c": 3})
    artifact = Artifact("a", [Part(text="")], "n", "d", ["urn:made"], {"l": 12}, {"m": 13})
    status = Status(State.FAILED, Message("s"), datetime(2027, 1, 2, 10, 0, 0, 1, UTC), {"p": 16})
    fault = Fault("AGENT_UNREACHABLE", "gone")
    return [
        Entry(1, Turn(request, 1798880000.5, b"\0\xff", ["theirs"], Status(State.INPUT_REQUIRED))),
        Entry(2, Note([Message(role=Role.AGENT)], ["urn:active"], {"h": 8}, {"i": 9})),
        Entry(3, ArtifactUpdate(artifact, "t", "talk", True, True, {"j": 10}, {"k": 11})),
        Entry(2**32 + 1, StatusUpdate(status, "t", "talk", {"n": 14}, {"o": 15}, Message("r"), fault)),
    ]


@contextlib.contextmanager
def connected(location):
    """A transaction behind the store's back."""
    url = f"sqlite:///{location}" if isinstance(location, Path) else location.replace(":", "+psycopg:", 1)
    with sql.create_engine(url, poolclass=sql.NullPool).begin() as connection:
        yield connection


def structure(location):
    """Every table as the database itself describes it, with collations and the conditions of indexes."""
    with connected(location) as connection:
        tables = sql.MetaData()
        tables.reflect(connection)
        statements = [sql.schema.CreateTable(table) for table in tables.tables.values()]
        statements += [sql.schema.CreateIndex(index) for table in tables.tables.values() for index in table.indexes]
        return sorted(text for it in statements if "alembic_version" not in (text := str(it.compile(connection))))


def contents(location):
    with connected(location) as connection:
        names = sql.inspect(connection).get_table_names()
        return {name: connection.exec_driver_sql(f"SELECT * FROM {name}").all() for name in names}


async def test_a_log_in_the_first_format_is_read_whole(store):
    await store.tasks.journal.write(Change(task("t"), (2**32 + 1, PAGE_0001)))
    assert await store.tasks.logs(["t"]) == [log_0001()]


def test_stored_names_and_digests_keep_their_meaning():
    states = "submitted working input-required auth-required completed failed canceled rejected"
    assert set(states.split()) <= set(State)
    assert {"queued", "dispatching", "accepted", "idle", "done"} <= set(Delivery)
    assert digest("a", "b", content=b"c").hex() == "8badde10c760e9b702defb4b5e225de7"
    assert derived_id("a", "b", content=b"c") == "8badde10-c760-89b7-a2de-fb4b5e225de7"


def test_the_schema_names_the_last_step():
    assert ScriptDirectory(str(Path(migrations.__file__).parent)).get_heads() == [schema.REVISION]


async def test_the_steps_build_exactly_what_a_new_store_has(new_location):
    new, stepped = new_location(), new_location()
    await Store(new).close()
    with connected(stepped) as connection:
        migrations.upgrade(connection)
    assert len(structure(new)) > len(schema.metadata.tables)
    assert structure(stepped) == structure(new)
    assert contents(stepped) == contents(new)


async def test_a_store_that_is_behind_is_brought_up_to_date(location):
    with connected(location) as connection:
        connection.exec_driver_sql("CREATE TABLE alembic_version (version_num VARCHAR(32) PRIMARY KEY)")
    async with opened(location) as store:
        await write(store, task("t"), notes(1))
    assert contents(location)["alembic_version"] == [(schema.REVISION,)]


async def test_a_newer_format_is_refused_untouched(location):
    async with opened(location) as store:
        await write(store, task("t"), notes(1))
    with connected(location) as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    before = structure(location), contents(location)
    with pytest.raises(ConfigError, match=r"format 9999, from a newer Sova.*upgrade"):
        Store(location)
    assert (structure(location), contents(location)) == before


def test_another_programs_database_is_refused_untouched(location):
    with connected(location) as connection:
        connection.exec_driver_sql("CREATE TABLE tasks (chore TEXT)")
    with pytest.raises(ConfigError, match="cannot open the store"):
        Store(location)
    assert contents(location) == {"tasks": []}


def test_a_file_that_is_no_database_is_refused_untouched(tmp_path):
    path = tmp_path / "sova.db"
    path.write_text("Not a database. " * 100)
    with pytest.raises(ConfigError, match="cannot open the store"):
        Store(path)
    assert path.read_text() == "Not a database. " * 100
