"""What a caller may do with an agent or a topic. Proving an identity grants nothing. No I/O; time is passed in.

The first of these that applies decides:

1. An agent that is held for review is closed to all.
2. A grant allows nothing outside its own lists.
3. An admin may.
4. A role is closed to those outside its system. A `deny` rule that holds, or that cannot be evaluated, forbids.
5. The caller's standing and its `allow` list permit.
6. An `allow` rule that holds permits.

For a topic the steps are the same, but only a list or a rule permits. An agent's own topics are the exception: they are
read by those who may call it, and no caller publishes there.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple, TypeAlias

from sova.model.call import Caller, Standing
from sova.model.description import Description
from sova.security import rules as cel
from sova.security.callers import CallerSettings
from sova.security.filters import AGENTS, TopicFilter, agent_of, event_of
from sova.security.rights import EVERYTHING, Right, covering
from sova.security.rules import Rule

Visibility: TypeAlias = Literal["private", "federated", "public"]
Action: TypeAlias = Literal["call", "read", "get", "list", "cancel"]
"""Sending a message; a relayed operation that is no task; and reading, listing and cancelling one's tasks."""
TopicAction: TypeAlias = Literal["publish", "subscribe"]

VISIBILITIES: tuple[Visibility, ...] = ("private", "federated", "public")
HELD = "held"
"""In place of the visibility of an entry that waits for review."""
MAX_REMEMBERED = 50_000

_SEEN_BY: dict[Standing, Collection[str]] = {Standing.PEER: ("federated", "public"), Standing.STRANGER: ()}
_AGENTS_TOPICS = TopicFilter.parse(f"{AGENTS}/#")


class Target(NamedTuple):
    """An agent, as rules see it."""

    name: str
    visibility: str
    trust: str = ""
    provider: str = ""
    tags: tuple[str, ...] = ()
    skills: tuple[str, ...] = ()
    gone: bool = False
    """Its entry has been removed, so a rule about its trust or its description cannot be evaluated."""

    @classmethod
    def of(cls, name: str, visibility: str, trust: str, about: Description | None) -> "Target":
        if about is None:
            return cls(name, visibility, trust)
        tags = dict.fromkeys((*about.tags, *(tag for skill in about.skills for tag in skill.tags)))
        provider = about.provider.organization if about.provider else ""
        return cls(name, visibility, trust, provider, tuple(tags), tuple(it.id for it in about.skills))


class Verdict(NamedTuple):
    allowed: bool
    reason: str


class Scope(NamedTuple):
    """Entries among which some may be open to a caller."""

    visibility: Collection[str]
    names: Sequence[str] | None
    """Patterns. None for all."""


Steps: TypeAlias = Iterator[tuple[bool | None, str]]
"""What each check found, with its verdict if it gave one."""


class Policy:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._fence: Callable[[Caller, str], str] = lambda *_: ""
        self.configure({}, {})

    def fence_in(self, fence: Callable[[Caller, str], str]) -> None:
        """`fence` says why a caller is kept from the role with that name, if it is."""
        self._fence = fence
        self._verdicts.clear()

    def configure(self, callers: Mapping[str, CallerSettings], rules: Mapping[str, Rule]) -> None:
        self._lists = {name: it.allow for name, it in callers.items() if it.allow is not None}
        self._denying = {name: it for name, it in rules.items() if it.deny is not None and not it.topics}
        self._allowing = {name: it for name, it in rules.items() if it.allow is not None and not it.topics}
        self._callers = callers
        self._topic_rules = [(name, it, filters) for name, it in rules.items() if (filters := it.topic_filters)]
        named = {word for it in rules.values() for word in re.findall(r"\w+", it.condition)}
        self.has_rules, self._reads_time, self._rules_read_skill = bool(self.rules), "now" in named, "skill" in named
        self._verdicts: dict[tuple[int, str, int, str | None], tuple[Verdict, Caller, Target | None]] = {}
        self._second = 0

    @property
    def rules(self) -> list[Rule]:
        return [*self._denying.values(), *self._allowing.values()]

    def reads_skill(self, caller: Caller) -> bool:
        """Whether a verdict for this caller may depend on which skill a message names."""
        return self._rules_read_skill or caller.name in self._lists or caller.grant is not None

    def decide(self, caller: Caller, action: Action, agent: Target, skill: str | None = None) -> Verdict:
        """`skill` is None for any of the agent's, and empty for the agent as a whole.

        A verdict is remembered by the identity of its caller and agent, so hold on to those. If a rule reads the
        time, it is remembered for a second at most.
        """
        key = (id(caller), action, id(agent), skill)
        if (known := self._remembered().get(key)) is None:
            if skill is None or self.reads_skill(caller):
                verdict = self._decide(caller, action, agent, skill)
            else:
                verdict = self.decide(caller, action, agent)
            known = self._verdicts[key] = verdict, caller, agent
        return known[0]

    def _remembered(self) -> dict[tuple[int, str, int, str | None], tuple[Verdict, Caller, Target | None]]:
        if self._reads_time and self._second != (second := int(self._clock())):
            self._verdicts, self._second = {}, second
        elif len(self._verdicts) >= MAX_REMEMBERED:
            self._verdicts = {}
        return self._verdicts

    def decide_topic(self, caller: Caller, action: TopicAction, topic: str, agent: Target | None) -> Verdict:
        """For a filter, whether some topic that it matches may be open. `agent` is the one whose own topic it is."""
        key = (id(caller), action, id(agent), topic)
        if (known := self._remembered().get(key)) is None:
            known = self._verdicts[key] = self.explain_topic(caller, action, topic, agent)[0], caller, agent
        return known[0]

    def explain_topic(
        self, caller: Caller, action: TopicAction, topic: str, agent: Target | None
    ) -> tuple[Verdict, list[str]]:
        return _concluded(self._topic_steps(caller, action, TopicFilter.parse(topic), agent))

    def shows(self, caller: Caller, agent: Target) -> bool:
        """Whether the caller may call it at all, and so may know of it."""
        return self._decide(caller, "call", agent, None).allowed

    def _decide(self, caller: Caller, action: Action, agent: Target, skill: str | None) -> Verdict:
        for it in self._skills_to_try(agent, skill):
            steps = self._steps(caller, action, agent, it, brief=True)
            verdict = next(Verdict(allowed, reason) for allowed, reason in steps if allowed is not None)
            if verdict.allowed:
                break
        return verdict

    def explain(self, caller: Caller, action: Action, agent: Target, skill: str | None) -> tuple[Verdict, list[str]]:
        """With every check that came before the verdict."""
        for it in self._skills_to_try(agent, skill):
            tried = [f"the skill {it!r} is tried"] if it and skill is None else []
            verdict, passed = _concluded(self._steps(caller, action, agent, it))
            if verdict.allowed:
                break
        return verdict, tried + passed

    def _skills_to_try(self, agent: Target, skill: str | None) -> Sequence[str | None]:
        return ("", *agent.skills) if skill is None and self._rules_read_skill else (skill,)

    def _steps(self, caller: Caller, action: Action, agent: Target, skill: str | None, *, brief: bool = False) -> Steps:
        """If `brief`, rules that do not hold go unmentioned."""
        if agent.visibility == HELD:
            yield False, "the agent is held for review"
        if caller.standing is Standing.WORLD:
            yield agent.visibility == "public", f"the agent is {agent.visibility}"
        for rights in caller.grant.rights if caller.grant else ():
            if not covering(map(Right.parse, rights), agent.name, skill):
                yield False, f"the grant is only for {', '.join(rights) or 'proving who called'}"
        if caller.standing is Standing.ADMIN:
            yield True, "the caller is an admin"
        if fenced := self._fence(caller, agent.name):
            yield False, fenced
        values = self._values(caller, action, _facts(agent, skill or "")) if self.has_rules else None
        for name, outcome in _outcomes(self._denying, agent, values, brief):
            yield False if outcome is not False else None, _finding(name, "denies", outcome)
        yield self._by_standing(caller, agent, skill)
        for name, outcome in _outcomes(self._allowing, agent, values, brief):
            yield True if outcome is True else None, _finding(name, "allows", outcome)
        yield False, "nothing allows it"

    def bars(self, caller: Caller, member: Target, skill: str | None) -> str:
        """Why a caller who may call a role must not reach this member in it. Empty if it may.

        What allows the role allows whoever fills it, but all that forbids the member still does.
        """
        if member.visibility == HELD:
            return "the agent is held for review"
        if caller.standing is Standing.PEER and member.visibility not in _SEEN_BY[Standing.PEER]:
            return f"the agent is {member.visibility}, and the caller is a peer"
        if caller.standing is Standing.ADMIN or not self._denying:
            return ""
        for it in self._skills_to_try(member, skill):
            outcomes = _outcomes(self._denying, member, self._values(caller, "call", _facts(member, it or "")), True)
            if not (denial := next((_finding(name, "denies", by) for name, by in outcomes), "")):
                break
        return denial

    def _by_standing(self, caller: Caller, agent: Target, skill: str | None) -> tuple[bool | None, str]:
        if caller.standing is Standing.STRANGER:
            return None, "no entry in `callers` matches the caller"
        if agent.visibility not in _SEEN_BY.get(caller.standing, VISIBILITIES):
            return None, f"the agent is {agent.visibility}, and the caller is a peer"
        if caller.name not in self._lists:
            return True, "the caller has no `allow` list"
        if right := covering(self._lists[caller.name], agent.name, skill):
            return True, f"its `allow` list has {right}"
        return None, "its `allow` list does not cover it"

    def _topic_steps(self, caller: Caller, action: TopicAction, topic: TopicFilter, agent: Target | None) -> Steps:
        """What a filter leaves open is settled for each event."""
        whose = agent_of(topic)
        if whose is not None and action == "publish":
            yield False, "only an agent itself publishes there"
        if caller.standing is Standing.ADMIN:
            yield True, "the caller is an admin"
        values = self._values(caller, action, {"topic": str(topic)}) if self._topic_rules else None
        allowing = []
        for name, rule, filters in self._topic_rules:
            known = topic.is_exact or "topic" not in rule.condition.variables
            if rule.allow is not None and any(map(topic.overlaps, filters)):
                allowing.append((name, rule, known))
            elif rule.deny is not None and known and any(it.covers(topic) for it in filters):
                outcome = rule.condition.outcome(values)
                yield False if outcome is not False else None, _finding(name, "denies", outcome)
        if whose not in (None, "+", "#"):
            may_call = agent is not None and self._decide(caller, "call", agent, "").allowed
            if agent and may_call and self._rules_read_skill:
                for skill in _skills_behind(topic, agent):
                    if not self._decide(caller, "call", agent, skill).allowed:
                        yield False, f"it is the event {skill!r}, and the caller may not call that skill"
            yield may_call, f"it is an agent's own, and the caller may {'' if may_call else 'not '}call that agent"
        if whose is None and caller.grant is None:
            yield self._by_topic_list(caller, action, topic)
            for name, rule, known in allowing:
                outcome = rule.condition.outcome(values) if known else True
                yield True if outcome is True else None, _finding(name, "allows" if known else "may allow", outcome)
        if not topic.is_exact and topic.overlaps(_AGENTS_TOPICS) and self.scopes(caller):
            yield True, "it covers the topics of agents that the caller may call"
        yield False, "a grant is for agents and their topics only" if caller.grant else "nothing allows it"

    def _by_topic_list(self, caller: Caller, action: TopicAction, topic: TopicFilter) -> tuple[bool | None, str]:
        if caller.standing is Standing.LOCAL:
            return True, "this is a first try"
        entry = self._callers.get(caller.name) if caller.standing is not Standing.STRANGER else None
        if listed := next(filter(topic.overlaps, getattr(entry, action, ())), None):
            return True, f"its `{action}` list has {listed}"
        return None, f"its `{action}` list does not cover it"

    def _values(self, caller: Caller, action: str, about: Mapping[str, Any]) -> Any:
        grant = caller.grant
        values = {
            "action": action,
            "purpose": grant.purpose if grant else "",
            "now": datetime.fromtimestamp(self._clock(), UTC),
            "caller.name": caller.name,
            "caller.issuer": caller.issuer,
            "caller.subject": caller.subject,
            "caller.on_behalf_of": caller.on_behalf_of,
            "caller.standing": caller.standing.name.lower(),
            "caller.kind": caller.kind,
            "caller.slice": caller.slice or "default",
            "caller.proof": caller.proof,
            "caller.claims": dict(caller.claims),
            "caller.chain": list(grant.chain) if grant else [],
        }
        return cel.activation({**values, **about})

    def scopes(self, caller: Caller) -> list[Scope]:
        """Masks that together hold every entry which `shows` accepts. Without rules or a grant, they hold no other."""
        if caller.standing is Standing.ADMIN:
            return [Scope(VISIBILITIES, None)]
        if caller.standing is Standing.WORLD:
            return [Scope(("public",), None)]
        own = Scope(_SEEN_BY.get(caller.standing, VISIBILITIES), _names(self._lists.get(caller.name, EVERYTHING)))
        ruled = Scope(VISIBILITIES, _names([it for rule in self._allowing.values() for it in rule.agents]))
        if own == Scope(VISIBILITIES, None):
            return [own]
        return [it for it in (own, ruled) if it.visibility and it.names != []]


def doing(action: str) -> str:
    """In words that the name of an agent or a topic can follow."""
    words = {"call": "call", "read": "read from", "publish": "publish to", "subscribe": "subscribe to"}
    return words.get(action, f"{action} tasks of")


def _concluded(steps: Steps) -> tuple[Verdict, list[str]]:
    passed = []
    for allowed, reason in steps:
        if allowed is not None:
            break
        passed.append(reason)
    return Verdict(bool(allowed), reason), passed


def _skills_behind(topic: str, agent: Target) -> Sequence[str]:
    """A Thing's event is a skill too, with a prefix if another has its name. Undescribed, it may be either."""
    if (name := event_of(topic)) is None:
        return ()
    either = (f"event:{name}", name)
    return [it for it in either if it in agent.skills][:1] or either


def _facts(agent: Target, skill: str) -> dict[str, Any]:
    described = {"agent.trust": agent.trust, "agent.provider": agent.provider, "agent.tags": list(agent.tags)}
    named = {"skill": skill, "agent.name": agent.name, "agent.visibility": agent.visibility}
    return named if agent.gone else named | described


def _names(rights: Sequence[Right]) -> list[str] | None:
    names = list(dict.fromkeys(it.agent for it in rights))
    return None if "*" in names else names


def _outcomes(rules: Mapping[str, Rule], agent: Target, values: Any, brief: bool) -> Iterator[tuple[str, bool | str]]:
    for name, it in rules.items():
        if it.agents is EVERYTHING or covering(it.agents, agent.name, None):
            outcome = it.condition.outcome(values)
            if outcome is not False or not brief:
                yield name, outcome


def _finding(rule: str, verb: str, outcome: bool | str) -> str:
    if isinstance(outcome, str):
        return f"the rule {rule!r} cannot be evaluated ({outcome[:200]})"
    return f"the rule {rule!r} {verb} it" if outcome else f"the rule {rule!r} does not hold"
