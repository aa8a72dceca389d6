"""`/api/agents`: any caller lists those that it may call, and an admin adds and removes them."""

from typing import Annotated, Any

from fastapi import APIRouter, Body
from pydantic import BaseModel

from sova.api.context import Admin, Anyone, Context, Name
from sova.directory.agent import Agent, Availability, Source
from sova.model.call import Standing

router = APIRouter(tags=["agents"])

Given = Annotated[dict[str, Any], Body(description="An agent's settings, as in sova.yaml.")]


class Replica(BaseModel):
    url: str
    reachable: bool | None
    busy: int
    breaker_open: bool


class AgentView(BaseModel):
    name: str
    url: str
    availability: Availability
    problem: str
    title: str
    description: str
    skills: list[str]
    source: Source
    replicas: list[Replica] | None
    """For admins only."""


class AgentList(BaseModel):
    agents: list[AgentView]


def _view(agent: Agent, context: Context) -> AgentView:
    about = agent.description
    replicas = [
        Replica(url=it.url, reachable=it.reachable, busy=it.busy, breaker_open=it.breaker.open)
        for it in agent.pool.replicas.values()
    ]
    return AgentView(
        name=agent.name,
        url=context.site.agent_url(agent.name, context.request.headers),
        availability=agent.availability,
        problem=agent.problem,
        title=about.name if about else "",
        description=about.description if about else "",
        skills=[skill.name or skill.id for skill in about.skills] if about else [],
        source=agent.source,
        replicas=replicas if context.caller.standing is Standing.ADMIN else None,
    )


@router.get("/agents")
async def list_agents(context: Anyone) -> AgentList:
    agents = sorted(context.site.exchange.agents(context.caller), key=lambda agent: agent.name)
    return AgentList(agents=[_view(agent, context) for agent in agents])


@router.get("/agents/{name}")
async def get_agent(context: Anyone, name: Name) -> AgentView:
    return _view(context.site.exchange.agent(context.caller, name), context)


@router.post("/agents")
async def add_agent(context: Admin, settings: Given) -> AgentView:
    """Adds an agent under a name made from its card."""
    return _view(await context.directory.add(None, settings), context)


@router.put("/agents/{name}")
async def put_agent(context: Admin, name: Name, settings: Given) -> AgentView:
    """Adds or changes an agent. One that does not answer is picked up when it does."""
    return _view(await context.directory.add(name, settings), context)


@router.delete("/agents/{name}", status_code=204)
async def remove_agent(context: Admin, name: Name) -> None:
    await context.directory.remove(name)
