"""`/api/policy`, for admins."""

from dataclasses import replace
from typing import Any

from fastapi import APIRouter
from pydantic import BaseModel

from sova.api.parameters import Admin, Name
from sova.model.call import Grant
from sova.security.policy import Action

router = APIRouter(tags=["policy"])


class Question(BaseModel, extra="forbid"):
    caller: str
    """A name from `callers` or of an issued key. Any other stands for a stranger with that subject."""
    agent: Name
    action: Action = "call"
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
    """What would be decided now, and why. It changes nothing."""
    caller = context.site.gate.supposed(question.caller, question.issuer, question.claims)
    grant = Grant(purpose=question.purpose) if question.purpose else None
    caller = replace(caller, on_behalf_of=question.on_behalf_of, grant=grant)
    target = (await context.directory.listings.get(question.agent, context.caller)).target
    verdict, checks = context.site.policy.explain(caller, question.action, target, question.skill)
    return Explanation(**verdict._asdict(), checks=checks, caller=caller.owner, standing=caller.standing.name.lower())
