"""Strategies for model values and for JSON, and the settings that make every run the same."""

from datetime import UTC
from decimal import Decimal

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from sova.model import json
from sova.model.call import Webhook
from sova.model.content import Artifact, Message, Part, Role
from sova.model.lifecycle import State
from sova.model.task import ArtifactUpdate, Status, StatusUpdate, Task
from sova.protocols.a2a.wire.operation import Options, Send


def seeded(examples):
    return settings(
        max_examples=examples, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )


# Every name that means something in some dialect. An unknown field of one may be a known field of another.
NAMES = """
    acceptedOutputModes append artifact artifactId artifacts blocking bytes configuration content contextId data file
    file.name fileWithUri filename final history historyLength id index kind lastChunk mediaType message messageId
    metadata name parts pushNotification pushNotificationConfig raw request returnImmediately role
    sessionId state status task task_id taskId tenant text type update uri url brandNew
""".split()  # noqa: SIM905

texts = st.text(max_size=5) | st.sampled_from(["\0", "two\r\nlines", "\u2028🦉", "QUJD"])
ids = st.sampled_from(["a", "b", "7", "zoë 🦉"])
exact_in_a_double = st.integers(-(2**53), 2**53) | st.floats(allow_nan=False, allow_infinity=False)
too_long_for_a_double = st.sampled_from(
    [2**53 + 1, -(2**64), 10**400, Decimal("0.10000000000000000001"), Decimal("1E+400")]
)


def documents(numbers=exact_in_a_double | too_long_for_a_double):
    return st.recursive(
        st.none() | st.booleans() | texts | numbers,
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(texts | st.just("value"), inner, max_size=2),
        max_leaves=4,
    )


class Values:
    """Values as the exchange hands them to a dialect: with every id set, and a task's id in its updates."""

    def __init__(self, data, unknown=None):
        metadata = st.none() | st.dictionaries(texts, data, min_size=1, max_size=2)
        extra = {"unknown": st.none() | unknown if unknown is not None else st.none()}
        common = {"metadata": metadata, **extra}
        labels = {"media_type": texts, "filename": texts, **common}
        names = st.lists(texts, max_size=2)
        raw = st.binary(max_size=5) | st.sampled_from([bytes(range(256)), b"QUJD"])
        contents = {"text": texts, "raw": raw, "url": texts, "data": data}
        part = st.one_of([st.builds(Part, **{name: content}, **labels) for name, content in contents.items()])
        common_content = {"id": ids, "parts": st.lists(part, max_size=2), "extensions": names, **common}
        place = {"task_id": st.just("task"), "context_id": st.just("talk")}

        message = st.builds(
            Message, role=st.sampled_from(Role), reference_task_ids=st.lists(ids, max_size=1), **place, **common_content
        )
        artifact = st.builds(Artifact, name=texts, description=texts, **common_content)
        moment = st.none() | st.datetimes(timezones=st.just(UTC))
        status = st.builds(Status, st.sampled_from(State), st.none() | message, moment, **extra)
        artifacts = st.lists(artifact, max_size=2).map(lambda all: {it.id: it for it in all})
        history = st.lists(message, max_size=1)
        self.tasks = st.builds(Task, status, *place.values(), artifacts, history, **common)
        self.updates = st.one_of(
            self.tasks,
            message,
            st.builds(StatusUpdate, status, **place, **common),
            st.builds(ArtifactUpdate, artifact, append=st.booleans(), last_chunk=st.booleans(), **place, **common),
        )
        options = st.builds(Options, names, return_immediately=st.booleans(), **extra)
        self.sends = st.builds(Send, message, options, **common)


webhooks = st.builds(Webhook, st.just("http://hook"), ids, texts, st.lists(ids, max_size=2), texts)


def wire(value):
    """What the other side parses."""
    return json.decode(json.encode(value))


def plain(value):
    """A model value as JSON without its empty lists, so that a tuple equals a list."""
    return _trimmed(wire(value))


def _trimmed(value):
    if type(value) is dict:
        free = ("data", "metadata", "unknown")
        return {key: it if key in free else _trimmed(it) for key, it in value.items() if key in free or it != []}
    return [_trimmed(it) for it in value] if type(value) is list else value


def task_around(update):
    """The task in whose stream this update would be."""
    if type(update) is Task:
        return update
    task = Task(Status(State.WORKING), "task", "talk")
    task.apply(update)
    return task
