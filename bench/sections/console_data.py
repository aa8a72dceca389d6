"""A store as a busy node leaves it, written straight in.

One caller has most of the tasks and one agent serves most of them, which makes counts long. Another caller and another
agent have only the oldest, which makes a search from the latest long.
"""

import random
import time
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

import msgspec
import sqlalchemy as sql

from bench.options import Options
from bench.sections import directory_entries as entries
from sova.home import Home
from sova.model import json
from sova.model.content import Message, Part, Request, Role
from sova.model.ids import new_id
from sova.model.lifecycle import Delivery, State, delivery_in
from sova.model.task import Entry, Note, Status, StatusUpdate, Turn
from sova.security import chain
from sova.security.vault import Vault, kept_secret
from sova.store import Store, schema
from sova.store.records import AgentRecord, Letter, TaskRecord

MOST_AGENTS, TASKS_AN_AGENT = 100_000, 10
BATCH = 10_000
NOWHERE = "http://agent.invalid"
BUSY_AGENT, EARLY_AGENT, QUIET_AGENT = map(entries.name, (1, 2, 3))
CALLERS = ("busy", "early", "quiet")
STATES = {State.COMPLETED: 90, State.FAILED: 6, State.INPUT_REQUIRED: 3, State.CANCELED: 1}
DEAD_SHARE = 1 / 3
"""Of the failed."""
AUDIT_ENTRIES = 5
"""In a block. There is a block for every ten tasks."""


def _agents(count: int, settings: bytes) -> Iterator[AgentRecord]:
    """Half are public. The last few are held, so that finding them passes all the others."""
    for number in range(count):
        name, description = entries.name(number), entries.description(number)
        about = json.encode(description)
        ways = json.encode([msgspec.structs.replace(it, url=NOWHERE) for it in description.interfaces])
        visibility = "held" if number >= count - min(10, count // 10) else ("private", "public")[number % 2]
        yield AgentRecord(
            new_id(), name, name, visibility=visibility, settings=settings, description=about, interfaces=ways
        )


def _tasks(count: int, agents: list[str]) -> Iterator[TaskRecord]:
    began = time.time() - 3600
    for number, state in enumerate(random.choices(list(STATES), list(STATES.values()), k=count)):
        if number < count // 100:
            caller, agent = "early", agents[2]
        elif number % (count // 100) == 0:
            caller, agent = "quiet", agents[3]
        elif number % 10:
            caller, agent = "busy", agents[1]
        else:
            caller, agent = random.choice(("busy", f"other-{random.randrange(1000)}")), random.choice(agents)
        at, delivery = began + 3600 * number / count, delivery_in(state)
        ended = at if delivery is Delivery.DONE else None
        yield TaskRecord(
            *(new_id(), f"key/{caller}", agent, new_id(), "", at, new_id(), 0, state, delivery, at, ended),
            *(NOWHERE, new_id(), new_id(), 400),
        )


def _page(it: TaskRecord) -> tuple[str, int, bytes]:
    asked, said = (Message(it.id, role, [Part(text="Which one?")]) for role in (Role.USER, Role.AGENT))
    status = Status(it.state, said, datetime.fromtimestamp(it.status_at, UTC))
    events = Turn(Request(asked), it.created_at + 60, b""), Note(), StatusUpdate(status)
    return it.id, 3, json.encode([Entry(number, event, it.status_at) for number, event in enumerate(events, 1)])


def _letter(it: TaskRecord) -> Letter:
    return Letter(it.id, it.agent_id, "", it.owner, 0, 1, it.created_at, 0, "MESSAGE_EXPIRED", random.randbytes(16))


def _insert(connection: sql.Connection, table: sql.Table, rows: list[tuple[object, ...]]) -> None:
    if rows:
        connection.exec_driver_sql(str(table.insert().compile(connection)), rows)


def _audit(vault: Vault, blocks: int) -> Iterator[tuple[object, ...]]:
    head, now = chain.Head(), time.time()
    line = json.encode({"at": now, "event": "allowed", "caller": "key/busy", "agent": BUSY_AGENT}) + b"\n"
    for _ in range(blocks):
        block = chain.next_block(vault.key_for("audit"), head, line * AUDIT_ENTRIES, now=now)
        head = chain.Head(block.number, block.seal)
        yield msgspec.structs.astuple(block)


def size(options: Options) -> tuple[int, int]:
    """How many agents and tasks a full node has."""
    agents = min(options.entries[-1], MOST_AGENTS)
    return agents, TASKS_AN_AGENT * agents


async def seed(home: Home, location: str, *, agents: int, tasks: int) -> None:
    """`location` is empty for SQLite."""
    home.path.mkdir(exist_ok=True)
    vault, store = Vault(kept_secret(home.secret)), Store(location or home.store)
    as_row, ids = msgspec.structs.astuple, []
    try:
        records = _agents(agents, vault.seal(b"{}"))
        while batch := list(islice(records, BATCH)):
            await store.entries.save(batch)
            ids += [it.id for it in batch]
        records = _tasks(tasks, ids)
        while batch := list(islice(records, BATCH)):
            dead = [it for it in batch if it.state is State.FAILED and random.random() < DEAD_SHARE]
            with store.database.engine.begin() as connection:
                _insert(connection, schema.tasks, list(map(as_row, batch)))
                _insert(connection, schema.pages, list(map(_page, batch)))
                _insert(connection, schema.mail, [as_row(_letter(it)) for it in dead])
        with store.database.engine.begin() as connection:
            _insert(connection, schema.audit, list(_audit(vault, tasks // 10)))
    finally:
        await store.close()
