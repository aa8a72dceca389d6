"""`sova doctor URL`: an agent, tried as clients of each protocol would try it."""

import asyncio
import re
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, field
from dataclasses import replace as changed

from msgspec.structs import replace
from yarl import URL

from sova.directory.endpoint import Endpoint
from sova.directory.settings import AgentSettings, installed_protocols
from sova.doctor import live, mcp, streams
from sova.doctor.a2a import A2aTrial
from sova.doctor.connection import connect
from sova.doctor.findings import Check, Finding, Findings, Level, counted, failure, note, ok, problem, run, warning
from sova.doctor.risks import is_plain
from sova.doctor.visit import Visitor
from sova.model.content import Message, Part, Request
from sova.model.description import Description
from sova.model.errors import AgentFault, SovaError, Unauthenticated, Unreachable
from sova.model.ids import new_id
from sova.model.json import Object
from sova.model.lifecycle import SETTLED
from sova.model.round import Round
from sova.model.task import StatusUpdate, Task
from sova.net.address import HttpUrl
from sova.net.client import Client
from sova.net.tls import ClientTls
from sova.protocols.a2a.outbound.grpc import Channels
from sova.protocols.a2a.wire.card import WELL_KNOWN
from sova.protocols.mcp.wire.rpc import object_in
from sova.protocols.registry import Protocols
from sova.protocols.upstream import Reach, read_object

PROTOCOLS = ("a2a", "mcp", "openai", "agui", "anp", "acp", "aconp", "wot", "agora", "openapi")
"""A message goes in the first that answers."""
POLL = 0.25
MIN_SECRET = 6
"""Characters. A shorter value may well be in any text."""
_AT_SOVA = re.compile(r"(.*)/agents/([^/]+)/?")


@dataclass
class _Errand:
    """A task with no past."""

    owner: str = "doctor"
    task_id: str = field(default_factory=new_id)
    agent_id: str = field(default_factory=new_id)

    def rounds(self) -> list[Round]:
        return []

    async def conversation(self) -> list[Round]:
        return []

    async def lapse(self, cause: SovaError) -> None:
        """Nobody is going to answer."""


async def examine(
    url: HttpUrl,
    credentials: Mapping[str, str],
    tls: ClientTls | None,
    *,
    protocol: str | None,
    send: str | None,
    patience: float,
) -> list[Finding]:
    async with AsyncExitStack() as stack:
        client = Client()
        stack.push_async_callback(client.close)
        protocols, channels = Protocols(Reach(client)), Channels(client)
        stack.push_async_callback(protocols.close)
        stack.push_async_callback(channels.close)
        visitor = Visitor(client, URL(url), credentials, tls)
        found = await Trial(visitor, protocols, channels).run(protocol, send, patience)
    hidden = [*credentials.values(), *visitor.url.query.values()]
    return [_without(hidden, it) for it in found]


def _without(secrets: list[str], finding: Finding) -> Finding:
    """An agent may repeat what it was shown. What follows a semicolon in its words ends up in the remedy."""
    text, remedy = finding.text, finding.remedy
    for word in (word for it in secrets if len(word := it.rpartition(" ")[2]) >= MIN_SECRET):
        text, remedy = text.replace(word, "***"), remedy.replace(word, "***")
    return Finding(finding.level, text, remedy, finding.subject)


class Trial:
    def __init__(self, visitor: Visitor, protocols: Protocols, channels: Channels) -> None:
        self._visitor, self._protocols = visitor, protocols
        self._a2a = A2aTrial(visitor, channels)
        self._at_sova = self._is_named = False
        self._objections: dict[str, SovaError] = {}
        """By protocol. A server may refuse a strange request in any way, so they matter only if none answers."""

    async def run(self, protocol: str | None, send: str | None, patience: float) -> list[Finding]:
        self._is_named = protocol is not None
        found = await run([Check("connection", self._connection())], patience=patience)
        if any(it.level == "problem" for it in found):
            return found
        names = [protocol] if protocol else [it for it in PROTOCOLS if self._is_worth_trying(it)]
        tried = await run([Check(it, self._in(it), "see the agent's log") for it in names], patience=patience)
        spoken = [name for name in names if any(it.subject == name and it.level == "ok" for it in tried)]
        if protocol == "agui":
            spoken = [protocol]
        elif not tried:
            tried = await run([Check("protocol", self._nothing(protocol))], patience=patience)
        if send is not None and spoken:
            check = Check(f"{spoken[0]} message", self._send(spoken[0], send), "see the agent's log")
            tried += await run([check], patience=patience)
        elif spoken:
            tried.append(note("none was sent", "--send TEXT sends one, and shows buffering", subject="message"))
        return found + _merged(tried)

    def _is_worth_trying(self, name: str) -> bool:
        """AG-UI has no request but the one that runs the agent."""
        return name in installed_protocols() and name != "agui" and not (self._at_sova and name == "openapi")

    async def _connection(self) -> Findings:
        visitor = self._visitor
        yield (reached := await connect(visitor.url, visitor.tls, "--ca"))
        if reached.level == "problem":
            return
        if is_plain(str(visitor.url)):
            yield warning("messages and credentials cross the network as plain text", "serve it over TLS")
        try:
            with await visitor.open("GET", visitor.beneath(WELL_KNOWN[0])) as response:
                status = response.status
        except AgentFault as error:
            yield problem(str(error), "if it serves TLS, write https://; if it wants a certificate, give --cert")
            return
        if found := await self._gateway():
            yield found
        elif status in (502, 503, 504):
            yield problem(f"it gives HTTP status {status}", "start the agent behind the proxy, or correct its upstream")

    async def _gateway(self) -> Finding | None:
        """For an agent at a Sova, which answers for it even while it is down."""
        visitor = self._visitor
        if not (match := _AT_SOVA.fullmatch(visitor.url.raw_path)):
            return None
        answer = await visitor.ask("GET", visitor.url.with_path(f"{match[1]}/api/agents/{match[2]}", encoded=True))
        error = object_in(answer.object, "error")
        if "Sova-Version" not in answer.headers and error.get("reason") != Unauthenticated.reason:
            return None
        self._at_sova = True
        if answer.status == 200:
            fine = ok(f"it is behind Sova, which has it as {answer.object.get('availability')}", subject="sova")
            return live.health(answer.object, "sova") or fine
        if answer.wants_credential:
            text = "it refuses the key" if visitor.credentials else "it needs a key"
            return problem(text, "give one with --key; `sova keys create NAME` issues one", subject="sova")
        return failure(str(error.get("message") or answer.gist), "see its log", subject="sova")

    def _place(self, name: str) -> URL:
        return self._visitor.beneath(f"/{name}") if self._at_sova and name != "a2a" else self._visitor.url

    def _endpoint(self, name: str, url: URL, options: Object) -> Endpoint:
        given = {"url": str(url), "protocol": name, "options": options}
        settings = AgentSettings.read(given | {"auth": {"headers": dict(self._visitor.credentials), "identity": False}})
        # With none named, as in detection, a protocol takes no server for its own without proof.
        settings = replace(settings, tls=self._visitor.tls, protocol=name if self._at_sova or options else "")
        return self._protocols[name].connect(str(url), settings, None)

    async def _describe_mcp(self, url: URL, options: Object) -> Description:
        return await self._endpoint("mcp", url, options).describe()

    def _in(self, name: str) -> Findings:
        if name == "a2a":
            return self._a2a.findings()
        if name == "mcp":
            return mcp.findings(changed(self._visitor, url=self._place(name)), self._describe_mcp)
        return self._described(name)

    async def _described(self, name: str) -> Findings:
        if name == "agui":
            return
        try:
            about = await self._endpoint(name, self._place(name), {}).describe()
        except SovaError as error:
            if self._at_sova or self._is_named:
                raise
            if type(error) is Unreachable:
                self._objections[name] = error
            return
        yield ok(f"{about.name!r} answers, with {counted(len(about.skills), 'skill')}")

    async def _nothing(self, protocol: str | None) -> Findings:
        if self._a2a.refusal:
            yield self._a2a.refusal
            return
        answer = await self._visitor.ask("GET", self._visitor.url)
        text = f"it does not answer in {protocol or 'any protocol'}, and a plain GET gives {answer.gist}"
        if answer.wants_credential:
            yield problem(text, "give a credential that it takes, with --key or --header")
        elif name := next((it for it in PROTOCOLS if it in self._objections), ""):
            yield failure(f"asked in {name}, {self._objections[name]}", "see the agent's log")
        else:
            remedy = "check the path; AG-UI shows only to a message, so try it with --protocol agui --send TEXT"
            yield answer.redirection("it") or problem(text, remedy)

    def _send(self, name: str, text: str) -> Findings:
        message = Message(new_id(), parts=[Part(text=text)])
        if name == "a2a" and self._a2a.streaming:
            return self._a2a.stream(message)
        return self._run_agui(message.id, text) if name == "agui" else self._send_as_sova(name, message)

    async def _send_as_sova(self, name: str, message: Message) -> Findings:
        endpoint, began = self._endpoint(name, self._place(name), {}), time.monotonic()
        if name == "mcp":
            message.parts = [_as_arguments(message.parts[0], await endpoint.describe())]
        reports, status, task_id = endpoint.send(Request(message), _Errand()), None, ""
        while True:
            async with aclosing(reports):
                async for batch in reports:
                    for it in batch:
                        if isinstance(it, Task | StatusUpdate):
                            status, task_id = it.status, (it.id if isinstance(it, Task) else it.task_id) or task_id
                    if status and status.state in SETTLED:
                        break
            if not task_id or (status and status.state in SETTLED):
                break
            await asyncio.sleep(POLL)
            reports = endpoint.watch(task_id)
        yield streams.ending(status, f"it took {time.monotonic() - began:.1f} s")

    async def _run_agui(self, message_id: str, text: str) -> Findings:
        said = {"id": message_id, "role": "user", "content": text}
        empty: Object = {"state": {}, "tools": [], "context": [], "forwardedProps": {}}
        body = {"threadId": new_id(), "runId": new_id(), "messages": [said], **empty}
        asking = self._visitor.open("POST", self._place("agui"), {"Accept": "text/event-stream"}, body)
        heard = await streams.listen(asking)
        for it in streams.delivery(heard):
            yield it
        if heard.events:
            for it in streams.agui_order([read_object(it) for it in heard.events], heard):
                yield it


def _as_arguments(part: Part, server: Description) -> Part:
    """Plain text goes to the `message` of a server's one tool, as an agent at Sova has."""
    takes_message = len(server.skills) == 1 and object_in(server.skills[0].input_schema, "properties", "message")
    return Part(data={"message": part.text}) if takes_message and not (part.text or "").startswith("{") else part


def _merged(findings: list[Finding]) -> list[Finding]:
    """A fault that several interfaces or protocols share is told once."""
    subjects: dict[tuple[Level, str, str], list[str]] = {}
    for it in findings:
        subjects.setdefault((it.level, it.text, it.remedy), []).append(it.subject)
    return [Finding(*said, ", ".join(dict.fromkeys(whose))) for said, whose in subjects.items()]
