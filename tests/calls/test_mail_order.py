"""The mailbox as a state machine, with no I/O."""

import random

import pytest

from sova.directory.handling import MailboxSettings
from sova.exchange.mail.box import FIRST_WINDOW, MAX_PAUSE, MAX_WINDOW, RAMP_STEP, Box, Stage


def post(box, name, *, line="default", caller="a", conversation=None):
    slip = box.add(name, line, caller, hash(name) if conversation is None else conversation, 10, 1e9)
    box.move(slip, Stage.WAITING)
    return slip


@pytest.mark.parametrize("seed", range(20))
def test_whatever_happens_each_slip_ends_once_and_conversations_keep_their_order(seed):
    dice, box, now = random.Random(seed), Box("agent"), 0.0
    posted, out, delivered, canceled = [], [], [], []
    while len(posted) < 200 or box:
        now += dice.random() * 0.05
        roll = dice.random()
        if roll < 0.4 and len(posted) < 200:
            about = {"line": dice.choice("xy"), "caller": dice.choice("abc"), "conversation": dice.randrange(12)}
            posted.append(post(box, len(posted), **about))
        elif roll < 0.45 and (waiting := [it for it in posted if it.stage is Stage.WAITING]):
            box.remove(slip := dice.choice(waiting))
            canceled.append(slip)
        elif out and roll < 0.55:
            box.move(out.pop(dice.randrange(len(out))), Stage.WAITING)
            box.on_setback(now=now)
        elif out:
            box.remove(slip := out.pop(dice.randrange(len(out))))
            box.on_delivery()
            delivered.append(slip)
        out += box.take(now=now)
        assert len({it.conversation for it in out}) == len(out)
        assert not box or out or box.next_look(now=now) is not None, "nothing would ever wake it"
    assert sorted(it.task_id for it in delivered + canceled) == list(range(200))
    for conversation in range(12):
        order = [it.task_id for it in delivered if it.conversation == conversation]
        assert order == sorted(order)
    assert not any(it.size or it.counts or it.sizes or it.out or it.ready for it in box.lines.values())


def test_the_window_opens_by_steps_for_each_slice_and_callers_take_turns():
    box = Box("agent")
    for number in range(200):
        post(box, number)
    post(box, "late", caller="b"), post(box, "urgent", line="urgent")
    assert [it.task_id for it in box.take(now=0)] == [0, "late", "urgent"]
    assert len(list(box.take(now=RAMP_STEP))) == FIRST_WINDOW
    assert len(list(box.take(now=3600))) == MAX_WINDOW - 2 * FIRST_WINDOW
    assert box.next_look(now=3600) is None


def test_setbacks_pause_it_for_longer_and_longer_until_an_absence_explains_them():
    box, now, pauses = Box("agent"), 0.0, []
    post(box, "only")
    for _ in range(10):
        [slip] = box.take(now=now)
        box.move(slip, Stage.WAITING)
        box.on_setback(now=now)
        pauses.append(box.next_look(now=now))
        now = box.resume_at
    assert pauses[:3] == pytest.approx([0.1, 0.2, 0.4]) and pauses[-1] == pytest.approx(MAX_PAUSE)
    assert not list(box.take(now=now - 1))
    box.on_absence()
    assert list(box.take(now=now - 1))


def test_a_caller_that_fills_its_slice_cannot_keep_another_from_a_share():
    box, limits = Box("agent"), MailboxSettings(messages=4)
    fill = [post(box, number).line.holds_too_much("a", limits) for number in range(5)]
    share = [post(box, -number, caller="b").line.holds_too_much("b", limits) for number in range(1, 4)]
    assert (fill, share) == ([False] * 4 + [True], [False, False, True])
