"""Answers SLIMRPC calls. The library runs each as a task of its own on the event loop."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import slim_bindings as slim

from sova.exchange.ticket import Ticket
from sova.model.call import Call, Caller
from sova.model.errors import Overloaded, ShuttingDown
from sova.protocols.a2a.inbound.grpc import read_ask, write_status
from sova.protocols.a2a.inbound.service import Service
from sova.protocols.a2a.slim import wire
from sova.protocols.a2a.slim.identity import Identity
from sova.protocols.a2a.wire import Dialect, protobuf
from sova.protocols.a2a.wire.errors import codes_of
from sova.protocols.a2a.wire.operation import STREAMING
from sova.protocols.a2a.wire.protobuf import Method
from sova.protocols.site import Site, explained
from sova.security.identity.shown import Shown
from sova.telemetry import Access

MAX_CALLS = 10_000
"""SLIM does not say when a caller has stopped reading a stream, so those count until their task or deadline ends."""
LINGER = 0.25
"""Seconds for the library to send the last answers, which it does not report."""
CLIENT = "slim"


class SlimShown(Shown):
    client, port = CLIENT, 0

    def __init__(self, name: str, headers: Mapping[str, str], body: bytes, proved: Callable[[], Caller | None]) -> None:
        self._name, self.headers, self._body, self._proved = name, headers, body, proved

    def vouched(self) -> Caller | None:
        return self._proved()

    def url(self) -> str:
        return f"slim://{self._name}"

    async def body(self) -> bytes:
        return self._body

    def certificate(self) -> None:
        return None

    def chain(self) -> Sequence[bytes]:
        return ()


class _Handler(slim.UnaryUnaryHandler, slim.UnaryStreamHandler):
    def __init__(self, answer: Callable[..., Any]) -> None:
        self._answer = answer

    async def handle(self, request: bytes, context: slim.Context, sink: slim.ResponseSink | None = None) -> Any:
        return await self._answer(request, context, sink)


class Responder:
    def __init__(self, site: Site, identity: Identity, member: str) -> None:
        self._site, self._service, self._routes = site, Service(site), wire.routes()
        self._caller = partial(identity.caller, site.gate, member=member)
        self._calls: set[asyncio.Task[Any]] = set()
        self._draining = False

    def register(self, server: slim.Server, name: str, agent: str) -> None:
        """With no `agent`, each request names its own."""
        for (service, method), choices in self._routes.items():
            streams = any(it.operation in STREAMING for it in choices.values())
            add = server.register_unary_stream if streams else server.register_unary_unary
            add(service, method, _Handler(partial(self._answer, name, agent, choices)))

    async def drain(self) -> None:
        self._draining = True
        if self._calls:
            await asyncio.wait(self._calls)
        await asyncio.sleep(LINGER)

    async def close(self) -> None:
        self._draining = True
        for call in self._calls:
            call.cancel()
        if self._calls:
            await asyncio.wait(self._calls)

    async def _answer(
        self,
        name: str,
        agent: str,
        choices: Mapping[Dialect, Method],
        request: bytes,
        context: slim.Context,
        sink: slim.ResponseSink | None,
    ) -> bytes | None:
        access, call = Access.start("a2a/slim", CLIENT), asyncio.current_task()
        assert call is not None
        try:
            self._enter(call)
            headers = {key.lower(): value for key, value in context.metadata().items()}
            shown = SlimShown(name, headers, request, partial(self._caller, context.peer_subject()))
            method = wire.method_meant(choices, headers)
            ask = await read_ask(self._site, method, request, shown, access, agent)
            ask.send = self._send
            result = await self._service.perform(ask)
            if sink is None:
                return wire.fitting(protobuf.encode(result, method.response), "the answer")
            async for batch in result:
                await self._site.gate.confirm(shown)
                if not batch and await sink.is_closed_async():
                    break
                for _, item in batch:
                    await sink.send_async(wire.fitting(protobuf.encode(item, method.response), "an event"))
            await sink.close_async()
            return None
        except slim.RpcError:
            return None  # The caller has gone, and a write to it failed.
        except Exception as failure:  # noqa: BLE001 - the request ends here
            error = explained(failure, access)
            error.task_id = error.task_id or access.task
            code = slim.RpcCode[codes_of(error).grpc]
            raise slim.RpcError.Rpc(code, wire.write_error(error), write_status(error)) from None  # type: ignore[attr-defined]
        finally:
            self._calls.discard(call)
            self._site.telemetry.finish(access)

    async def _send(self, call: Call) -> Ticket:
        call.link_above = wire.LINK_ABOVE
        return await self._site.exchange.send(call)

    def _enter(self, call: asyncio.Task[Any]) -> None:
        if self._draining:
            raise ShuttingDown("Sova is stopping; try again in a moment")
        if len(self._calls) >= MAX_CALLS:
            raise Overloaded(f"Sova has {MAX_CALLS:,} calls open over SLIM; try again later")
        self._calls.add(call)
