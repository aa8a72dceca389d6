"""What a webhook is sent, in the dialect in which it was asked for."""

from collections.abc import Iterator, Sequence

from sova.exchange.push import Notice
from sova.model import json
from sova.model.call import Webhook
from sova.model.task import ArtifactUpdate, Entry, StatusUpdate, Task
from sova.protocols.a2a.wire import V10, dialect_of


def notices(webhook: Webhook, task: Task, entries: Sequence[Entry]) -> Iterator[Notice]:
    """1.0 is sent each update. Older versions are sent the whole task, whenever its status has changed."""
    dialect = dialect_of(webhook.format.partition("/")[2])
    headers = {"Content-Type": "application/a2a+json" if dialect is V10 else "application/json"}
    if webhook.token:
        headers["X-A2A-Notification-Token"] = webhook.token
    if webhook.schemes and webhook.credentials:
        headers["Authorization"] = f"{webhook.schemes[0]} {webhook.credentials}"
    if dialect is V10:
        for entry in entries:
            if isinstance(entry.event, StatusUpdate | ArtifactUpdate):
                [update] = dialect.write_update(entry.event, task, last=False)
                yield Notice(entry.id, headers, json.encode(update))
    elif any(isinstance(entry.event, StatusUpdate) for entry in entries):
        yield Notice(entries[-1].id, headers, json.encode(dialect.write_answer(task, task)))
