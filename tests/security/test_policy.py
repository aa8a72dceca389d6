"""The policy's verdicts, with no node."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sova.config import Config
from sova.model.call import Caller, Grant, Standing
from sova.model.settings import BadSetting
from sova.security.policy import VISIBILITIES, Policy, Target
from sova.security.rights import matches

MAPS = Target("maps", "private", "accepted", "Acme", ("geo",), ("route", "erase"))


def policy(rules=None, *, clock=lambda: 0, **lists):
    config = Config.read({"rules": rules, "callers": {name: {"allow": it} for name, it in lists.items()}})
    made = Policy(clock)
    made.configure(config.callers, config.rules)
    return made


def caller(name="ann", standing=Standing.MEMBER, **more):
    return Caller("key", name, standing, name="" if standing is Standing.STRANGER else name, **more)


def may(it, who, skill="", *, action="call", agent=MAPS):
    return it.decide(who, action, agent, skill).allowed


@pytest.mark.parametrize(
    ("allow", "whole", "route", "erase"),
    [
        (["maps"], True, True, True),
        (["ma*"], True, True, True),
        (["map", "maps2", "aps*"], False, False, False),
        ([], False, False, False),
        (["maps/route"], False, True, False),
        (["*/r*"], False, True, False),
    ],
)
def test_an_allow_list_names_agents_or_their_skills(allow, whole, route, erase):
    it = policy(ann=allow)
    assert [may(it, caller(), skill) for skill in ("", "route", "erase")] == [whole, route, erase]
    assert it.shows(caller(), MAPS) == route
    assert may(it, caller("bob"))


def test_a_proved_identity_grants_nothing_without_a_rule():
    staff, guest = (caller("x", Standing.STRANGER, claims={"groups": [it]}) for it in ("staff", "guests"))
    assert not may(policy(), staff, agent=MAPS._replace(visibility="public"))
    it = policy({"staff": {"allow": "'staff' in caller.claims.groups && 'geo' in agent.tags"}})
    assert (may(it, staff), may(it, guest), may(it, caller("x", Standing.STRANGER))) == (True, False, False)


def test_a_list_that_is_left_blank_opens_nothing():
    assert not may(policy(ann=None), caller())
    assert not may(policy({"all": {"allow": True, "agents": None}}), caller("x", Standing.STRANGER))
    assert not may(policy({"none": {"deny": True, "agents": None}}), caller())


@pytest.mark.parametrize("blank", [None, []])
@pytest.mark.parametrize(
    "config",
    [
        lambda it: {"rules": {"news": {"allow": True, "topics": it}}},
        lambda it: {"trust": {"accept": {"lab": {"callers": ["lab"], "roots": it}}}},
        lambda it: {"trust": {"accept": {"lab": {"sources": ["lab"], "proofs": it}}}},
        lambda it: {"callers": {"staff": {"issuer": "corp", "subject": "*", "claims": None if it is None else {}}}},
    ],
)
def test_a_condition_that_is_left_blank_is_refused(config, blank):
    with pytest.raises(BadSetting, match="left blank"):
        Config.read(config(blank))


def test_a_denial_beats_every_permission_but_an_admins():
    it = policy({"all": {"allow": True}, "keep": {"deny": "skill == 'erase' || action == 'cancel'"}}, ann=["maps"])
    assert (may(it, caller(), "route"), may(it, caller(), "erase")) == (True, False)
    assert not may(it, caller(), None, action="cancel")
    assert may(it, caller(standing=Standing.ADMIN), "erase")


@pytest.mark.parametrize("claims", [{}, {"level": "high"}, {"level": 2**70}, {"level": object()}])
def test_a_denial_that_cannot_be_evaluated_denies(claims):
    verdict = policy({"low": {"deny": "caller.claims.level < 3"}}).decide(caller(claims=claims), "call", MAPS)
    assert not verdict.allowed
    assert "'low' cannot be evaluated" in verdict.reason


def test_an_agent_is_shown_if_a_rule_opens_any_of_its_skills():
    it, stranger = policy({"one": {"allow": "skill == 'route'"}}), caller("x", Standing.STRANGER)
    assert it.shows(stranger, MAPS)
    assert not it.shows(stranger, MAPS._replace(skills=("erase",)))


def test_a_grant_only_narrows_and_rules_see_its_purpose():
    it = policy({"care": {"deny": "purpose != 'treatment'"}}, ann=["maps"])
    assert may(it, caller(grant=Grant([["*"], ["maps/route"]], purpose="treatment")), "route")
    assert not may(it, caller(grant=Grant([["*"], ["maps/route"]], purpose="treatment")), "erase")
    assert not may(it, caller(grant=Grant([["*"]], purpose="treatment")), agent=MAPS._replace(name="other"))
    assert not may(it, caller(grant=Grant([["*"]], purpose="marketing")))
    assert not may(it, caller(standing=Standing.ADMIN, grant=Grant([[]])))


def test_a_verdict_is_not_remembered_past_the_time_that_it_read():
    now, ann = [8.99 * 3600], caller()
    it = policy({"hours": {"deny": "now.getHours() >= 9"}}, clock=lambda: now[0])
    assert may(it, ann)
    now[0] = 9 * 3600
    assert not may(it, ann)


@pytest.mark.parametrize(
    ("rule", "problem"),
    [
        ({"allow": "caller.nme == 'a'"}, "undeclared reference to 'caller.nme'"),
        ({"allow": "skill == 1"}, "no matching overload"),
        ({"allow": "skill =="}, "not valid CEL"),
        ({"allow": "(" * 500 + "true" + ")" * 500}, "not valid CEL"),
        ({"deny": "action == 'cancle'"}, "`action` is compared .* did you mean `cancel`"),
        ({"deny": "agent.trust in ['accepted', \"Verified\"]"}, "did you mean `verified`"),
        ({"deny": "skill"}, "true or false"),
        ({"allow": True, "deny": True}, "either"),
        ({"allow": True, "agents": ["a/b"]}, "test `skill`"),
    ],
)
def test_a_mistake_in_a_rule_is_found_when_the_config_is_read(rule, problem):
    with pytest.raises(BadSetting, match=f"rules.r.*{problem}"):
        policy({"r": rule})


names = st.sampled_from(["a", "ab", "b"])
patterns = st.lists(st.sampled_from(["a", "a*", "b", "*"]), max_size=2)
conditions = st.sampled_from(
    ["true", "agent.name == 'ab'", "caller.standing == 'peer'", "skill == 's'", "caller.claims.x"]
)
rules = st.lists(
    st.builds(
        lambda kind, it, agents: {kind: it, "agents": agents}, st.sampled_from(["allow", "deny"]), conditions, patterns
    ),
    max_size=3,
)


@settings(derandomize=True, deadline=None)
@given(rules, st.none() | patterns, st.sampled_from(Standing), names, st.sampled_from(VISIBILITIES))
def test_the_masks_miss_nothing_that_may_be_called_and_an_explanation_agrees(rules, allow, standing, name, visibility):
    it = policy({f"r{at}": rule for at, rule in enumerate(rules)}, **({} if allow is None else {"ann": allow}))
    who, agent = caller(standing=standing), Target(name, visibility, skills=("s",))
    masked = any(
        visibility in scope.visibility and any(matches(pattern, name) for pattern in scope.names or ["*"])
        for scope in it.scopes(who)
    )
    shown = it.shows(who, agent)
    assert shown == (may(it, who, "", agent=agent) or may(it, who, "s", agent=agent))
    assert masked >= shown if rules else masked == shown
    assert it.explain(who, "call", agent, None)[0] == it.decide(who, "call", agent)
