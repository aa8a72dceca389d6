"""Judges a history. No I/O and no clock: each rule is a function that yields what breaks it."""

from collections import Counter, defaultdict
from itertools import pairwise

from tests.chaos.history import ABSENT, CANCELED, COMPLETED, FINAL, NEVER_SENT, PROCESS_OF

MAX_ADOPTION = 10.0
MAX_FAILED_SHARE = 0.05
AFTERMATH = 20.0
"""Seconds for which a fault may still fail a new task. An agent's breaker stays open for up to 15."""
DATABASE_AFTERMATH = 6.0
"""After an outage, every node has a whole lease in which to come back."""


def check(history):
    """What is wrong, under the name of each rule."""
    return {name: list(rule(history)) for name, rule in RULES.items()}


def lost(history):
    """What an owner has been shown stays so, and a result is the agent's own."""
    openings, ran, ends = _openings(history), set(history.runs), {}
    for sight in sorted(_own_sights(history, openings), key=lambda it: it.told_at):
        stored, end = history.stored.get(sight.task), ends.get(sight.task)
        if stored is None or sight.state == ABSENT:
            yield f"{sight.task} was acknowledged, and then not found"
        elif sight.state in FINAL:
            ends.setdefault(sight.task, sight)
            if (sight.state, sight.reason) != (stored.state, stored.reason) or sight.text not in (None, stored.text):
                yield f"{sight.task} was shown as {_outcome(sight)}, and is stored as {_outcome(stored)}"
        elif end and end.told_at < sight.asked_at and not sight.replay:
            yield f"{sight.task} was shown as {end.state}, and later as {sight.state}"
        if sight.acknowledges and stored and stored.state == COMPLETED and sight.acknowledges not in ran:
            yield f"{sight.task} completed, though {sight.acknowledges} never ran"
    for task, stored in history.stored.items():
        if task not in openings:
            yield f"{task} holds no message that was sent"
        elif stored.state == COMPLETED and stored.text != openings[task].script.result:
            yield f"{task} completed with {stored.text!r}, not {openings[task].script.result!r}"
    for position, token in set(history.published) - set(history.received):
        yield f"event {token} was acknowledged at {position}, and never read there"


def twice(history):
    """A message runs at most once, and makes one task. An event has one position."""
    for token, count in Counter(history.runs).items():
        if count > 1:
            yield f"{token} ran {count} times"
    made = Counter(it.token for it in history.stored.values() if it.reason not in NEVER_SENT)
    for token, count in (made + Counter(token for _, token in set(history.received))).items():
        if count > 1:
            yield f"{token} made {count} tasks or events"


def leaked(history):
    """To anyone but its owner a task is absent, and nobody else can answer or cancel it."""
    openings = _openings(history)
    for sight in (*history.sights, *history.stored.values()):
        if sight.state != ABSENT and (opening := openings.get(sight.task)) and opening.caller != sight.caller:
            yield f"{sight.caller} was told {sight.state} of {sight.task}, which is {opening.caller}'s"
    for message in filter(None, map(history.messages.get, history.runs)):
        if (opening := openings.get(message.answers)) and opening.caller != message.caller:
            yield f"{message.caller} answered {message.answers}, which is {opening.caller}'s"
    for task, stored in history.stored.items():
        if stored.state == CANCELED and task in openings and not openings[task].regretted:
            yield f"{task} was canceled, and not by its owner"


def reordered(history):
    """However often it is resumed, a stream has each piece once and in order, and an id means one event."""
    openings, meanings = _openings(history), {}
    for stream in history.streams:
        opening, stored = openings.get(stream.task), history.stored.get(stream.task)
        if opening and stored and (problem := _disorder(stream.events, opening.script.result, stored)):
            yield f"a stream of {stream.task} {problem}"
        for event in (it for it in stream.events if it.kind != "task"):
            if meanings.setdefault((stream.task, event.id), event.value) != event.value:
                yield f"event {event.id} of {stream.task} was not the same for two readers"
    for (earlier, _), (later, token) in pairwise(history.received):
        if later <= earlier:
            yield f"event {token} came at {later}, after {earlier}"


def _disorder(events, result, stored):
    """A connection may begin with the whole task, which takes back chunks, though never a status."""
    text, last_id, status_id, ended = "", -1, -1, False
    for event in events:
        if ended:
            return f"went on after its end, with {event}"
        if event.kind == "task" and not event.first:
            return f"began again, with {event}"
        if event.id < status_id or (event.kind != "task" and event.id <= last_id):
            return f"had {event} after the id {last_id}"
        last_id = event.id
        if event.kind == "status":
            status_id, ended = event.id, event.value in FINAL
        else:
            text = text + event.value if event.kind == "chunk" else event.value
        if not result.startswith(text):
            return f"read {text!r}, which is not how {result!r} begins"
    return f"ended with {text!r}, and {stored.text!r} is stored" if ended and text != stored.text else ""


def stuck(history):
    """Every task ends, whether or not anyone asks after it, and every caller learns of that."""
    yield from (f"a caller gave up on {it}" for it in history.abandoned)
    yield from (f"{task} is still {it.state}" for task, it in history.stored.items() if it.state not in FINAL)


def needless(history):
    """Failing a task keeps the five promises too. So few may fail, and each only from a fault that explains it."""
    openings, ends = _openings(history), defaultdict(lambda: float("inf"))
    for sight in _own_sights(history, openings):
        if sight.state in FINAL:
            ends[sight.task] = min(ends[sight.task], sight.told_at)
    failed = [it for it in history.stored.values() if it.state in FINAL - {COMPLETED, CANCELED}]
    for stored in failed:
        if message := openings.get(stored.task):
            faults = (it for it in history.faults if it.began < ends[stored.task] and message.at < it.ended + AFTERMATH)
            if not any(_explains(it, message.agent, stored.reason) for it in faults):
                yield f"{stored.task} at {message.agent} is {_outcome(stored)}, which no fault explains"
    acknowledged = {it.task for it in history.sights if it.acknowledges}
    count = sum(it.reason not in NEVER_SENT or it.task in acknowledged for it in failed)
    if not acknowledged or count > MAX_FAILED_SHARE * len(acknowledged):
        yield f"{count} tasks failed, and {len(acknowledged)} were acknowledged"
    yield from history.surprises


def _explains(fault, agent, reason):
    if fault.kind == "kill an agent":
        reasons = {"OUTCOME_UNKNOWN", *NEVER_SENT, *(["AGENT_LOST"] if agent != "careful" else [])}
        return fault.target == PROCESS_OF[agent] and reason in reasons
    return fault.kind != "restart a node" and reason == "OUTCOME_UNKNOWN" and agent in ("plain", "mailed")


def late(history):
    """A lost node's tasks are adopted in time."""
    if not any(it.orphans for it in adoptions(history)):
        yield "no task was seen to be adopted, so the trial proves nothing"
    for fault in adoptions(history):
        if fault.adopted - fault.began > MAX_ADOPTION:
            yield f"after `{fault.kind}`, {fault.orphans} tasks waited {fault.adopted - fault.began:.1f} s"


def adoptions(history):
    """The faults that took a node out, but for those during which the database was away too."""
    outages = [it for it in history.faults if it.target == "database"]
    return [
        fault
        for fault in history.faults
        if fault.adopted is not None
        and not any(it.began < fault.adopted and fault.began < it.ended + DATABASE_AFTERMATH for it in outages)
    ]


def _openings(history):
    """The message that began each task: the one that it holds, or else the first that it acknowledged."""
    sights = (*history.sights, *history.stored.values())
    tokens = {it.task: it.acknowledges for it in reversed(sights) if it.acknowledges}
    tokens |= {it.task: it.token for it in reversed(sights) if it.token}
    return {task: history.messages[token] for task, token in tokens.items() if token in history.messages}


def _own_sights(history, openings):
    return (it for it in history.sights if it.task in openings and openings[it.task].caller == it.caller)


def _outcome(sight):
    return " ".join(filter(None, (sight.state, sight.reason, sight.text and repr(sight.text))))


RULES = {
    "Acknowledged, and lost or changed": lost,
    "Run twice": twice,
    "Seen by the wrong caller": leaked,
    "Streams out of order": reordered,
    "Stuck": stuck,
    "Needless failures": needless,
    "Late adoptions": late,
}
