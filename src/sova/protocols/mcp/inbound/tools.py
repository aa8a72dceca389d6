"""The directory as tools, and one agent as a tool."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, UnsetType
from msgspec.structs import replace

from sova.directory.search import Filter
from sova.model.content import Message, Part, Request
from sova.model.description import Description
from sova.model.errors import InvalidParams
from sova.model.invocation import Invocation, value_of
from sova.model.json import Object
from sova.model.lifecycle import State
from sova.protocols.mcp.inbound import calls
from sova.protocols.mcp.inbound.ask import Ask
from sova.protocols.mcp.inbound.service import own_task
from sova.protocols.mcp.inbound.toolbox import Arguments, Tool, Toolbox
from sova.protocols.mcp.inbound.views import AgentView, rendering_for
from sova.protocols.mcp.wire import rpc, summaries
from sova.protocols.mcp.wire.content import as_json, text_block
from sova.protocols.mcp.wire.rpc import Server
from sova.security.policy import Target

MAX_TOOL_NAME = 64
"""What the models' APIs take, with no dots."""

_Format = Annotated[Literal["json", "toon"], Meta(description="How to write data. TOON is shorter for tables.")]
_Seconds = Annotated[float, Meta(ge=0, le=86400, description="Seconds to wait before returning an unfinished task.")]


class File(Arguments):
    name: str = ""
    media_type: str = ""
    base64: bytes | UnsetType = UNSET
    url: Annotated[str, Meta(description="In place of base64.")] = ""


class Sending(Arguments):
    message: (
        Annotated[str, Meta(description="What you want done, or the answer to the agent's question.")] | UnsetType
    ) = UNSET
    task_id: Annotated[str, Meta(description="The task whose question this answers.")] = ""
    context_id: Annotated[
        str, Meta(description="Calls with the same id, which you may choose, are one conversation.")
    ] = ""
    skill: Annotated[str, Meta(description="A skill that has an input_schema. Its arguments go in data.")] = ""
    data: Annotated[Any, Meta(description="Structured input, as JSON.")] = UNSET
    files: list[File] = []
    wait: _Seconds | UnsetType = UNSET
    format: _Format | UnsetType = UNSET


class Calling(Sending, kw_only=True):
    agent: Annotated[str, Meta(description="Its name, as find_agents gives it.")]


class Finding(Arguments, kw_only=True):
    query: Annotated[str, Meta(description="What you need done, in plain words.")]
    limit: Annotated[int, Meta(ge=1, le=50)] = 5
    format: _Format | UnsetType = UNSET


class Naming(Arguments, kw_only=True):
    task_id: str


class Getting(Naming, kw_only=True):
    wait: _Seconds = 0
    format: _Format | UnsetType = UNSET


async def find_agents(ask: Ask, arguments: Finding) -> Object:
    """Finds the agents that best meet a need, with their skills. Call one with call_agent."""
    render, only = rendering_for(ask, arguments.format or ""), Filter()
    found = await ask.site.listings.find(arguments.query, only, arguments.limit, ask.caller)
    agents = [
        summaries.agent(it.record.name, _as_open(ask, it.target, it.description), arguments.query, callable=it.callable)
        for it, _ in found.matches
    ]
    result = {"content": [text_block(render({"agents": agents}))], "isError": False}
    return result | {"structuredContent": {"agents": agents}} if render is as_json else result


def _as_open(ask: Ask, agent: Target, about: Description) -> Description:
    """With only the skills that this caller may call."""
    allowed = ask.site.exchange.warden.open_skills(ask.caller, agent, [it.id for it in about.skills])
    return replace(about, skills=[it for it in about.skills if it.id in allowed])


async def call_agent(ask: Ask, arguments: Calling) -> Object:
    """Gives an agent a task and returns its result. If the state is input-required, the agent has a question: call
    again with the same task_id and the answer as message. For a skill that has an input_schema, give skill and data
    in place of message. For work that takes minutes, set wait and then use get_task.
    """
    return await _send(ask, arguments.agent, arguments)


async def get_task(ask: Ask, arguments: Getting) -> Object:
    """Returns a task's state, and its result so far."""
    view = AgentView(ask, arguments.format or "")
    run, _ = await own_task(ask, arguments.task_id)
    if arguments.wait:
        async with ask:
            await calls.settled(view, run, arguments.wait)
    return view.result(run)


async def cancel_task(ask: Ask, arguments: Naming) -> Object:
    """Asks the agent to stop a task. One that is at work may take a moment to do so."""
    view = AgentView(ask)
    run, _ = await own_task(ask, arguments.task_id, "cancel")
    await ask.site.exchange.cancel(ask.caller, run)
    return view.result(run) | {"isError": False}


async def get_infrastructure(ask: Ask, arguments: Arguments) -> Object:
    """Returns your slice's load and health, and the network and compute services that are open to you: what each
    offers (bandwidth in bits a second, delay in seconds, cost) and its status now.
    """
    view = ask.site.infrastructure.view(ask.caller)
    return {"content": [text_block(as_json(view))], "structuredContent": view, "isError": False}


async def call_this_agent(ask: Ask, arguments: Sending) -> Object:
    """If the result's state is input-required, the agent has a question: call again with the same task_id and the
    answer as message. With a task_id alone, this returns that task's state and result.
    """
    if arguments.task_id and not _parts(arguments):
        wait = 0 if arguments.wait is UNSET else arguments.wait
        return await get_task(ask, Getting(task_id=arguments.task_id, wait=wait, format=arguments.format))
    return await _send(ask, ask.agent, arguments)


async def _send(ask: Ask, agent: str, arguments: Sending) -> Object:
    message = Message(parts=_parts(arguments), context_id=arguments.context_id, task_id=arguments.task_id)
    if not message.parts:
        raise InvalidParams("give a `message`, or `data`, `files` or a `skill`")
    if arguments.skill and arguments.data is UNSET and arguments.message:
        message.metadata = {"skill": arguments.skill}
    wait = None if arguments.wait is UNSET else arguments.wait
    return await calls.call(AgentView(ask, arguments.format or ""), agent, Request(message), wait)


def _parts(arguments: Sending) -> list[Part]:
    text, data = arguments.message, arguments.data
    parts = list(map(_file, arguments.files))
    if arguments.skill and (data is not UNSET or not text):
        if type(data) is str:  # Hosts write an argument that has no type as JSON text.
            data = data if (value := value_of(Message(parts=[Part(data)]))) is UNSET else value
        if data is not UNSET and type(data) is not dict:
            raise InvalidParams("a skill's arguments are an object in `data`")
        parts.insert(0, Invocation(arguments.skill, data or {}).as_part())
    elif data is not UNSET:
        parts.insert(0, Part(data=data))
    return [Part(text), *parts] if text is not UNSET and (text or not (parts or arguments.task_id)) else parts


def _file(file: File) -> Part:
    if (file.base64 is UNSET) == (not file.url):
        raise InvalidParams("a file has either `base64` or `url`")
    raw = None if file.base64 is UNSET else file.base64
    return Part(raw=raw, url=file.url or None, media_type=file.media_type, filename=file.name)


_READS = {"annotations": {"readOnlyHint": True}}
_GIVES_TASK = {
    "outputSchema": {
        "type": "object",
        "properties": {
            "task_id": {"type": "string"},
            "state": {"type": "string", "enum": list(State)},
            "context_id": {"type": "string"},
            "text": {"type": "string"},
            "data": {"type": "array", "items": {}},
        },
        "required": ["task_id", "state"],
    }
}
DIRECTORY_TOOLS = [
    Tool(find_agents, _READS),
    Tool(call_agent, _GIVES_TASK),
    Tool(get_task, _GIVES_TASK | _READS),
    Tool(cancel_task, _GIVES_TASK),
]
"""What `/mcp` serves."""
_INFRASTRUCTURE = {get_infrastructure.__name__: Tool(get_infrastructure, _READS)}
_AGENT_TOOL = Tool(call_this_agent, _GIVES_TASK)


class DirectoryTools(Toolbox):
    def __init__(self) -> None:
        super().__init__()
        self._tools = {it.run.__name__: it for it in DIRECTORY_TOOLS}

    def tools(self, ask: Ask) -> Mapping[str, Tool]:
        return self._tools | _INFRASTRUCTURE if ask.site.infrastructure.offers_any(ask.caller) else self._tools

    async def server(self, ask: Ask) -> Server:
        advice = "A directory of AI agents. Look for one with find_agents, then give it a task with call_agent."
        return Server(rpc.STATELESS, {"tools": {}}, ask.server_info, advice)


class AgentTool(Toolbox):
    def tools(self, ask: Ask) -> Mapping[str, Tool]:
        return {_tool_name(ask.agent): _AGENT_TOOL}

    async def listed(self, ask: Ask) -> list[Object]:
        exchange = ask.site.exchange
        agent = await exchange.agent(ask.caller, ask.agent)
        about = _as_open(ask, agent.target, await exchange.describe(agent))
        described = "\n\n".join(filter(None, (summaries.in_words(about), _AGENT_TOOL.listed["description"])))
        return [_AGENT_TOOL.listed | {"name": _tool_name(ask.agent), "title": about.name, "description": described}]

    async def server(self, ask: Ask) -> Server:
        return Server(rpc.STATELESS, {"tools": {}}, ask.server_info)


def _tool_name(agent: str) -> str:
    return re.sub(r"[.@]", "_", agent)[:MAX_TOOL_NAME]
