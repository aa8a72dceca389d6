"""The parts of the call path that decide without I/O, with time passed in."""

import itertools
from datetime import UTC, datetime, timedelta

from sova.directory import breaker as limits
from sova.directory.breaker import Breaker, RetryBudget
from sova.exchange.transcript import Transcript
from sova.model.content import Artifact, Message, Part, Role
from sova.model.lifecycle import ACTIVE, FINAL, NEXT, Delivery, State, delivery_in
from sova.model.task import ArtifactUpdate, Status, StatusUpdate, Task

NOW = datetime(2027, 1, 1, tzinfo=UTC)


def opened_breaker():
    breaker = Breaker()
    for _ in range(limits.FAILURES_TO_OPEN):
        assert breaker.allows(now=0)
        breaker.on_failure(now=0)
    return breaker


def test_only_failures_in_a_row_open_a_breaker():
    breaker = Breaker()
    for _ in range(3):
        for _ in range(limits.FAILURES_TO_OPEN - 1):
            breaker.on_failure(now=0)
        assert not breaker.open
        breaker.on_success()
    assert not opened_breaker().allows(now=0)


def test_an_open_breaker_lets_one_call_through_after_each_longer_cooldown():
    breaker, trials = opened_breaker(), []
    for now in range(60):
        if breaker.allows(now=now):
            breaker.on_call(now=now)
            assert not breaker.allows(now=now)
            breaker.on_failure(now=now)
            trials.append(now)
    assert trials == [1, 3, 7, 15, 30, 45]
    breaker.on_success()
    assert breaker.allows(now=59)


def test_the_calls_of_others_do_not_prolong_one_callers_pause():
    breaker = Breaker()
    for _ in range(limits.FAILURES_TO_OPEN):
        breaker.on_failure(now=0, by="alice")
    for _ in range(10):
        assert breaker.allows(now=0, caller="bob")
        breaker.on_call(now=0)
    assert [breaker.allows(now=it, caller="alice") for it in (0, limits.FIRST_COOLDOWN)] == [False, True]


def test_retries_are_earned_by_calls_and_by_time_up_to_a_limit():
    budget = RetryBudget()

    def spend(now):
        return sum(budget.withdraw(now=now) for _ in range(1000))

    assert spend(0) == limits.MAX_SAVED_RETRIES
    for _ in range(52):
        budget.on_call()
    assert spend(0) == 10
    assert spend(2) == 2 * limits.RETRIES_PER_SECOND
    assert spend(3600) == limits.MAX_SAVED_RETRIES


def test_every_delivery_can_end_and_none_goes_on_after_that():
    assert NEXT.keys() == set(Delivery)
    assert NEXT[Delivery.DONE] == set()
    assert all(Delivery.DONE in NEXT[it] for it in Delivery if it is not Delivery.DONE)


def test_an_agent_may_report_any_state_of_a_task_that_it_has_been_sent():
    for delivery, state in itertools.product(set(Delivery) - {Delivery.QUEUED, Delivery.DONE}, State):
        assert delivery_in(state) in NEXT[delivery] | {delivery}
    assert {state for state in State if delivery_in(state) not in ACTIVE} == FINAL | {State.INPUT_REQUIRED}


def says(text, message_id=""):
    return Message(message_id, Role.AGENT, [Part(text=text)], "their context", "theirs")


def snapshot(state, *texts, message=None, at=None, history=()):
    artifacts = {"a": Artifact("a", [Part(text=text) for text in texts])} if texts else {}
    return Task(Status(state, message, at), "theirs", "their context", artifacts, list(history))


class Follower:
    """Applies a transcript's events to its task, as a run does."""

    def __init__(self):
        self.task = Task(Status(State.SUBMITTED), "ours", "our context")
        self.transcript = Transcript(self.task, {})

    def answer(self):
        before = self.task.status
        self.task.apply(StatusUpdate(Status(State.WORKING)))
        self.transcript = Transcript(self.task, {}, before=before)

    def hears(self, report=None):
        events = self.transcript.events(report, now=NOW) if report else self.transcript.end(now=NOW)
        for event in events:
            self.task.apply(event)
        return list(map(_gist, events))


def _gist(event):
    if isinstance(event, ArtifactUpdate):
        return "=+"[event.append] + "".join(part.text for part in event.artifact.parts)
    return event.status.state if isinstance(event, StatusUpdate) else "note"


def test_snapshots_become_the_updates_that_lead_to_them():
    follower = Follower()
    assert follower.hears(snapshot(State.SUBMITTED)) == []
    assert follower.hears(snapshot(State.WORKING, "a")) == ["=a", "working"]
    assert follower.hears(snapshot(State.WORKING, "a")) == []
    assert follower.hears(snapshot(State.WORKING, "a", "b", "c")) == ["+bc"]
    assert follower.hears(snapshot(State.COMPLETED, "x")) == ["=x", "completed"]
    assert follower.hears(snapshot(State.WORKING, "late")) == []
    assert follower.task.status.timestamp == NOW


def test_the_agents_messages_enter_the_history_once_and_under_sovas_ids():
    follower = Follower()
    for _ in range(2):
        follower.hears(snapshot(State.WORKING, message=says("now"), history=[says("before")]))
    follower.hears(snapshot(State.COMPLETED, history=[says("before"), says("now")]))
    history = [(it.parts[0].text, it.task_id, it.context_id) for it in follower.task.history]
    assert history == [("before", "ours", "our context"), ("now", "ours", "our context")]


def test_an_echo_of_the_answered_question_is_a_new_question_only_if_nothing_follows():
    def question(at=NOW):
        return snapshot(State.INPUT_REQUIRED, message=says("Which?", "q"), at=at)

    follower = Follower()
    assert follower.hears(question()) == ["input-required"]
    follower.answer()
    assert follower.hears(question()) == []
    assert follower.hears() == ["input-required"]
    follower.answer()
    assert follower.hears(question(NOW + timedelta(seconds=1))) == ["input-required"]


def test_a_bare_message_completes_a_new_task_and_leaves_a_paused_one_paused():
    assert Follower().hears(says("hi")) == ["completed"]
    follower = Follower()
    follower.hears(snapshot(State.INPUT_REQUIRED))
    follower.answer()
    assert follower.hears(says("Go on")) == ["input-required"]


def test_a_message_among_updates_completes_the_task_only_if_nothing_follows():
    follower = Follower()
    follower.hears(snapshot(State.WORKING))
    assert follower.hears(says("bye")) == ["working"]
    assert follower.hears() == ["completed"]


def test_chunks_with_no_artifact_id_join_the_artifact_before_them():
    follower = Follower()
    for text, append in ("a", False), ("b", True), ("c", False):
        follower.hears(ArtifactUpdate(Artifact(parts=[Part(text=text)]), append=append))
    assert [[part.text for part in it.parts] for it in follower.task.artifacts.values()] == [["a", "b"], ["c"]]
