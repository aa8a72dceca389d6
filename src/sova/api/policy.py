"""`/api/policy`, for admins."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from sova.api.context import Context
from sova.api.parameters import Admin, Name
from sova.exchange.warden import binds_skills
from sova.model.call import Grant
from sova.model.errors import InvalidParams, SovaError
from sova.security.policy import Action, TopicAction
from sova.security.standing import delegated

router = APIRouter(tags=["policy"])


class Question(BaseModel, extra="forbid"):
    caller: str
    """A name from `callers` or of an issued key. Any other stands for a stranger with that subject."""
    agent: Name | None = None
    topic: str | None = None
    """A topic or a filter, for the actions `publish` and `subscribe`."""
    action: Action | TopicAction = "call"
    skill: str | None = None
    issuer: str = ""
    on_behalf_of: str = ""
    claims: dict[str, Any] = {}
    purpose: str = ""


class Explanation(BaseModel):
    allowed: bool
    reason: str
    checks: list[str]
    """Those that came before, and decided nothing."""
    caller: str
    standing: str


@router.post("/policy/explanation")
async def explain_policy(context: Admin, question: Question) -> Explanation:
    """Says whether a caller may do something now, and why. It changes nothing."""
    caller = context.site.gate.supposed(question.caller, question.issuer, question.claims)
    caller = replace(caller, on_behalf_of=question.on_behalf_of)
    if question.purpose:
        caller = replace(caller, standing=delegated(caller.standing), grant=Grant(purpose=question.purpose))
    action = question.action
    if action == "publish" or action == "subscribe":
        verdict, checks = await context.site.topics.access.explain(caller, action, question.topic or "")
    elif question.agent is None:
        raise InvalidParams("give an `agent`, or a `topic` with the action `publish` or `subscribe`")
    else:
        listing = await context.directory.listings.get(question.agent, context.caller)
        skill = await _skill(context, question, question.agent)
        verdict, checks = context.site.policy.explain(caller, action, listing.target, skill)
        if question.skill and not skill:
            checks.insert(0, "no skill binds here, so the question is about the agent as a whole")
    return Explanation(**verdict._asdict(), checks=checks, caller=caller.owner, standing=caller.standing.name.lower())


async def _skill(context: Context, question: Question, name: str) -> str | None:
    """As the exchange would put it to the policy."""
    if question.action != "call":
        return "" if question.action == "read" else None
    agent = await context.directory.roster.agent(name)
    with suppress(SovaError):  # There is no telling until it answers.
        if agent and agent.pool.replicas and not await binds_skills(agent):
            return ""
    return question.skill
