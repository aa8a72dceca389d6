"""`/api/trust`, for admins: the entries that wait for review, and why each entry is trusted as it is."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import BaseModel

from sova.api.parameters import Admin, Name
from sova.directory.judge import grounds_of, review_of
from sova.model import json
from sova.security.policy import HELD, Scope
from sova.security.trust.review import difference
from sova.store.records import AgentRecord

router = APIRouter(tags=["trust"])


class Standing(BaseModel):
    name: str
    trust: str
    held: bool
    rejected: bool
    reason: str
    problems: list[str]
    owner: str
    """Who registered it. Empty for an entry of the operator's."""
    version: str
    """To be named when it is accepted. Empty unless it is under review and has a description."""


class HeldPage(BaseModel):
    agents: list[Standing]
    cursor: str
    """For the next page. Empty on the last."""


class Case(Standing):
    description: dict[str, Any] | None
    """As callers would see it."""
    diff: list[str]
    """From what was last accepted, as a unified diff."""


class Acceptance(BaseModel, extra="forbid"):
    version: str


def _standing(record: AgentRecord) -> Standing:
    grounds = grounds_of(record)
    return Standing(
        name=record.name,
        trust=record.trust,
        held=record.visibility == HELD,
        rejected=grounds.rejected,
        reason=grounds.reason,
        problems=list(grounds.problems),
        owner=record.owner,
        version=grounds.version,
    )


@router.get("/trust")
async def list_held(
    context: Admin, limit: Annotated[int, Query(ge=1, le=1000)] = 200, cursor: Name | None = None
) -> HeldPage:
    """Lists the agents that are held for review, by name."""
    page = await context.directory.registry.page(cursor or "", limit + 1, Scope([HELD], None))
    return HeldPage(agents=list(map(_standing, page[:limit])), cursor=page[limit - 1].name if page[limit:] else "")


@router.get("/trust/{name}")
async def show_trust(context: Admin, name: Name) -> Case:
    """Says why an agent has its level, and what it has changed since it was accepted."""
    record = await context.directory.reviews.get(name)
    review, description = review_of(record), json.decode_trusted(record.description or b"null")
    return Case(**_standing(record).model_dump(), description=description, diff=difference(review) if review else [])


@router.post("/trust/{name}/accept")
async def accept_agent(context: Admin, name: Name, acceptance: Acceptance) -> Standing:
    """Accepts an agent, unless it is no longer at that `version`."""
    record = await context.directory.reviews.accept(name, acceptance.version)
    context.site.audit.note("trust.accepted", caller=context.caller.owner, agent=name, version=acceptance.version)
    return _standing(record)


@router.post("/trust/{name}/reject")
async def reject_agent(context: Admin, name: Name) -> Standing:
    """Keeps an agent held, whatever it becomes, until an admin accepts or removes it."""
    rejected = _standing(await context.directory.reviews.reject(name))
    context.site.audit.note("trust.rejected", caller=context.caller.owner, agent=name, version=rejected.version)
    return rejected
