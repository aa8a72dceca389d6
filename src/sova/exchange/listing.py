"""Tasks a page at a time, latest status first."""

import base64
from typing import NamedTuple

import msgspec

from sova.exchange.revision import fold
from sova.model.errors import InvalidParams
from sova.model.ids import is_id
from sova.model.json import MAX_REQUEST_BYTES
from sova.model.task import Task, Turn
from sova.store.records import TaskQuery, TaskRecord
from sova.store.tasks import Tasks


class Page(NamedTuple):
    tasks: list[tuple[TaskRecord, Task]]
    total: int
    cursor: str
    """Leads to the next page; empty on the last."""
    slices: dict[str, str]
    """By task, the one that its latest message names."""


async def read_page(store: Tasks, query: TaskQuery) -> Page:
    """A page ends early once it holds as much as the largest request."""
    found, total = await store.search(query)
    records: list[TaskRecord] = []
    size = 0
    for record in found[: query.limit]:
        if records and size + record.size > MAX_REQUEST_BYTES:
            break
        records.append(record)
        size += record.size
    logs = await store.logs([record.id for record in records])
    tasks = [(record, fold(record, log)) for record, log in zip(records, logs, strict=True)]
    turns = ((record.id, it.event) for record, log in zip(records, logs, strict=True) for it in log)
    slices = {task_id: it.slice for task_id, it in turns if type(it) is Turn}
    return Page(tasks, total, _write_cursor(records[-1]) if len(found) > len(records) else "", slices)


def _write_cursor(last: TaskRecord) -> str:
    return base64.urlsafe_b64encode(msgspec.json.encode((last.status_at, last.id))).decode().rstrip("=")


def read_cursor(cursor: str) -> tuple[float, str] | None:
    if not cursor:
        return None
    try:
        status_at, task_id = msgspec.json.decode(base64.urlsafe_b64decode(cursor + "=="), type=tuple[float, str])
        if is_id(task_id):
            return status_at, task_id
    except ValueError:
        pass
    raise InvalidParams("the page token is not one that Sova gave")
