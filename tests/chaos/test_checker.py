"""Each case spoils a good history in one way, and just the rule for it must object."""

import pytest
from msgspec.structs import replace

from tests.chaos import checker
from tests.chaos.faults import KINDS, plan
from tests.chaos.history import (
    ABSENT,
    CANCELED,
    COMPLETED,
    FAILED,
    WORKING,
    Event,
    Fault,
    History,
    Message,
    Script,
    Sight,
    Stream,
)

RESULT = "m0/0 m0/1 m0/2 "


def good():
    """Alice's 40 tasks complete. She streams the first through a kill, which takes back a chunk. Bob tries it too."""
    history = History(published=[(3, "e1")], received=[(3, "e1"), (5, "e2")])
    for number in range(40):
        task, script = f"t{number}", Script(f"m{number}", chunks=3)
        history.messages[script.token] = Message("alice", "plain", script, at=100)
        history.runs.append(script.token)
        history.stored[task] = Sight("alice", task, COMPLETED, 200, 201, script.result, token=script.token)
        history.sights.append(Sight("alice", task, WORKING, 100, 101, "", acknowledges=script.token))
    history.sights += [Sight("bob", "t0", ABSENT, 102, 103), Sight("alice", "t0", COMPLETED, 110, 111, RESULT)]
    events = [
        Event(1, "task", "", first=True),
        Event(2, "status", WORKING),
        Event(3, "artifact", "m0/0 "),
        Event(4, "chunk", "m0/1 "),
        Event(3, "task", "m0/0 ", first=True),
        Event(11, "chunk", "m0/1 "),
        Event(12, "chunk", "m0/2 ", first=True),
        Event(13, "status", COMPLETED),
    ]
    history.streams.append(Stream("t0", events))
    history.faults.append(Fault("kill a node", "node 1", began=102, ended=110, orphans=40, adopted=108))
    return history


def store(history, task="t1", **fields):
    history.stored[task] = replace(history.stored[task], **fields)


def fail(history, reason="OUTCOME_UNKNOWN", tasks=("t1",), agent="plain"):
    for task in tasks:
        store(history, task, state=FAILED, reason=reason, text="")
        history.messages[history.stored[task].token].agent = agent


def see(history, caller, task, state, **fields):
    history.sights.append(Sight(caller, task, state, 120, 121, **fields))


def again(history, **fields):
    history.stored["t1b"] = replace(history.stored["t1"], task="t1b", **fields)


def answer_as_bob(history):
    history.messages["b"] = Message("bob", "plain", Script("b"), at=105, answers="t1")
    history.runs.append("b")


def fail_in_a_restart(history):
    history.faults[0].began = history.faults[0].adopted = history.faults[0].ended = 50
    history.faults.append(Fault("restart a node", "node 2", began=100, ended=105))
    fail(history)


def events(history):
    return history.streams[0].events


def swap(items, at):
    items[at], items[at + 1] = items[at + 1], items[at]


SPOILERS = {
    checker.lost: {
        "gone": lambda it: it.stored.pop("t1"),
        "absent for a while": lambda it: see(it, "alice", "t1", ABSENT),
        "its end changed": lambda it: see(it, "alice", "t1", FAILED, reason="OUTCOME_UNKNOWN"),
        "its result changed": lambda it: see(it, "alice", "t1", COMPLETED, text="m1/0 "),
        "at work after its end": lambda it: see(it, "alice", "t0", WORKING),
        "a wrong result": lambda it: store(it, text="m1/0 m1/0 m1/1 m1/2 "),
        "completed and never run": lambda it: it.runs.remove("m1"),
        "an event": lambda it: it.received.pop(0),
    },
    checker.twice: {
        "run twice": lambda it: it.runs.append("m1"),
        "two tasks": again,
        "two events": lambda it: it.received.append((6, "e1")),
    },
    checker.leaked: {
        "read": lambda it: see(it, "bob", "t1", WORKING),
        "shown to exist": lambda it: see(it, "bob", "t1", "TASK_NOT_CANCELABLE"),
        "listed": lambda it: store(it, caller="bob"),
        "answered": answer_as_bob,
        "canceled": lambda it: store(it, state=CANCELED),
    },
    checker.reordered: {
        "swapped": lambda it: swap(events(it), 5),
        "a gap": lambda it: events(it).pop(5),
        "cut short": lambda it: events(it).pop(6),
        "a repeat": lambda it: events(it).insert(4, Event(5, "chunk", "m0/1 ")),
        "an id that falls": lambda it: setattr(events(it)[6], "id", 10),
        "a status taken back": lambda it: setattr(events(it)[4], "id", 1),
        "a new start in mid-connection": lambda it: setattr(events(it)[4], "first", False),
        "more after the end": lambda it: events(it).append(Event(14, "status", WORKING)),
        "an id used again": lambda it: it.streams.append(Stream("t0", [Event(4, "status", WORKING)])),
        "a topic": lambda it: it.received.reverse(),
    },
    checker.stuck: {
        "unfinished": lambda it: store(it, state=WORKING),
        "never told": lambda it: it.abandoned.append("stream 1 at plain"),
    },
    checker.needless: {
        "too many": lambda it: fail(it, tasks=("t1", "t2", "t3")),
        "an agent that was never killed": lambda it: fail(it, "AGENT_LOST"),
        "an agent that deduplicates": lambda it: fail(it, agent="careful"),
        "a graceful restart": fail_in_a_restart,
        "an odd error": lambda it: it.surprises.append("call 1 at plain: INTERNAL"),
    },
    checker.late: {
        "slow": lambda it: setattr(it.faults[0], "adopted", 112.5),
        "nothing to adopt": lambda it: setattr(it.faults[0], "orphans", 0),
    },
}


def broken(history):
    return [checker.RULES[name] for name, findings in checker.check(history).items() if findings]


@pytest.mark.parametrize(("rule", "case"), [(rule, case) for rule, cases in SPOILERS.items() for case in cases])
def test_each_rule_can_fail(rule, case):
    SPOILERS[rule][case](history := good())
    assert broken(history) == [rule]


def test_what_the_docs_allow_passes():
    history = good()
    assert broken(history) == []
    fail(history, tasks=["t2"])
    history.faults.append(Fault("kill an agent", "plain", began=99, ended=100))
    again(history, state=FAILED, reason="AGENT_UNREACHABLE", text="")
    assert broken(history) == []


def test_a_seed_fixes_the_faults_and_every_kind_gets_its_turn():
    one, same, other = (plan(seed, 2 * len(KINDS), tuple(KINDS), longest=4) for seed in (1, 1, 2))
    assert one == same != other
    assert sorted(it.kind for it in other) == sorted(2 * [*KINDS])
