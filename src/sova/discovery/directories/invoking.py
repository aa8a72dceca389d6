"""Calling an agent with one JSON object and getting one back, as the clients of AIDIP and CAPIF do."""

from msgspec import UNSET
from msgspec.structs import replace

from sova.directory.listings import Listing
from sova.discovery.directories.serving import Ask, Conflict, Reply
from sova.discovery.window import Window
from sova.formats.aidip import INVOKE, SELECTOR
from sova.formats.reader import Node, clipped
from sova.formats.writing import keyed, summary
from sova.model.call import Call
from sova.model.content import Message, Part, Request
from sova.model.description import Description, Interface, Skill
from sova.model.errors import InvalidParams
from sova.model.json import MAX_REQUEST_BYTES, Object
from sova.model.lifecycle import PAUSED, SETTLED
from sova.protocols.chat.caller import UNSUCCESSFUL, error_of, id_headers, question
from sova.protocols.chat.prose import text_of
from sova.protocols.site import keyed_message_id, trace_of

_TEXT = {"type": "object", "properties": {"text": {"type": "string"}}}


class InputRequired(Conflict, reason="INPUT_REQUIRED"):
    """The agent has asked a question, for which this way of calling has no room. The task waits."""


def offered(window: Window, listing: Listing, url: str) -> Description:
    """As it is invoked at that URL. A skill with no schema of its own takes `text`."""
    about = window.offered(listing)
    skills = keyed(about.skills) or [Skill(INVOKE, description=summary(about))]
    about.skills = [replace(it, input_schema=it.input_schema or _TEXT) for it in skills]
    about.interfaces, about.identifier = [Interface(url, "http")], listing.record.name
    return about


async def invoke(ask: Ask, name: str, operation: str = "") -> Reply:
    """A task that needs an answer is an error, and goes on with a request that has its `Sova-Task-Id`."""
    exchange, headers = ask.window.site.exchange, ask.request.headers
    ask.access.agent, ask.access.operation = name[:200], "invoke"
    agent = await exchange.agent(ask.caller, name)
    agent.on_call()
    await ask.read_body(MAX_REQUEST_BYTES)
    about, arguments = await exchange.describe(agent), ask.document()
    skill = _skill(about, operation or _selected(about, arguments))
    is_text = arguments.keys() == {"text"} and type(arguments["text"]) is str and not (skill and skill.input_schema)
    message = Message(
        keyed_message_id(ask.caller, headers),
        parts=[Part(arguments["text"]) if is_text else Part(data=arguments)],
        task_id=headers.get("sova-task-id", ""),
        metadata={"skill": skill.id} if skill and skill.id else None,
    )
    ticket = await exchange.send(Call(ask.caller, name, Request(message, trace=trace_of(headers))), cancellable=False)
    run = ticket.run
    ask.access.task = run.record.id
    await ticket.answer()
    turn = ticket.round()
    if turn.status.state in UNSUCCESSFUL or turn.status.state not in SETTLED:
        raise error_of(turn.status, run.task.metadata, run.record.id)
    if turn.status.state in PAUSED:
        raise InputRequired(question(turn.status), task_id=run.record.id)
    parts = [it for artifact in turn.artifacts for it in artifact.parts] or turn.parts
    is_data = len(parts) == 1 and parts[0].data not in (UNSET, None)
    return Reply(parts[0].data if is_data else {"text": text_of(parts)}, headers=id_headers(run))


def _selected(about: Description, arguments: Object) -> str:
    """Takes AIDIP's selector out of the arguments, unless an agent's only skill has a parameter of that name."""
    if len(about.skills) == 1 and SELECTOR in (Node(about.skills[0].input_schema or {}).object("properties") or ()):
        return ""
    return str(arguments.pop(SELECTOR, ""))


def _skill(about: Description, operation: str) -> Skill | None:
    if not operation:
        return about.skills[0] if len(about.skills) == 1 else None
    for skill, shown in zip(about.skills, keyed(about.skills), strict=True):
        if shown.id == operation:
            return skill
    if about.skills or operation != INVOKE:
        raise InvalidParams(f"the agent has no operation {clipped(operation)!r}; its description lists them")
    return None
