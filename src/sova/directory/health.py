"""When to probe an agent, and when to let go of it. No I/O; time is passed in."""

import random
from dataclasses import dataclass

from sova.directory.agent import Agent

TICK = 1.0
PROBE_INTERVAL = 5.0
EAGER_PROBES = 60
"""A replica that is down is tried this many times at every TICK, so that one which restarts is picked up at once."""
IDLE_AFTER_CALL = 900.0
"""Seconds. By then, what was observed of its calls has mostly faded."""
IDLE_AFTER_LOOK = 10.0
QUIET_TICK = 120.0
"""For an agent whose protocol says when it comes and goes. It only catches a change of settings."""
CROWD = 1_000
"""Agents that are probed at the usual pace. Beyond this, all wait longer, so that probes never take over the node."""


def pace(probed: int) -> float:
    """How many times as long as usual each waits."""
    return max(1.0, probed / CROWD)


def tick(agent: Agent, *, pace: float) -> float:
    """Jittered, so that agents which were added together are not probed together."""
    return (TICK * pace if is_probed(agent) else QUIET_TICK if agent.announced else TICK) * random.uniform(0.8, 1.2)


def is_dormant(agent: Agent) -> bool:
    """Nothing can change for it until it is called."""
    return agent.definition.source == "config" and not (agent.settings.replicas or agent.called)


def is_probed(agent: Agent) -> bool:
    """Nobody is contacted on the word of a description alone, and nobody is woken."""
    if agent.announced:
        return agent.whole is None and agent.availability == "up"
    return (bool(agent.settings.replicas) or agent.called) and not agent.pool.asleep


def is_idle(agent: Agent, *, now: float) -> bool:
    """One that is down stays, or it would be found again before it is back."""
    if agent.definition.resident or agent.announced or agent.mailbox:
        return False
    if agent.pool.busy or agent.pool.queued or agent.availability in ("down", "queueing"):
        return False
    return now - agent.used_at > (IDLE_AFTER_CALL if agent.called else IDLE_AFTER_LOOK)


@dataclass(slots=True)
class Schedule:
    due_at: float = 0.0
    misses: int = 0

    def on_tick(self, *, all_reachable: bool, now: float, pace: float = 1.0) -> bool:
        """Whether to probe now."""
        self.misses = 0 if all_reachable else self.misses + 1
        if now < self.due_at and not 0 < self.misses <= EAGER_PROBES:
            return False
        self.due_at = now + PROBE_INTERVAL * pace
        return True
