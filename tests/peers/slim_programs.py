"""A SLIM node, and a stock agent and stock clients on `slima2a`, in that package's own environment.

Each is run as `python -m tests.peers.slim_programs ROLE PORT OPTIONS`, and is steered over HTTP at PORT.
"""

import asyncio
import contextlib
import json
import sys
from datetime import timedelta
from functools import cache
from types import SimpleNamespace
from uuid import uuid4

import slim_bindings as slim


async def start_runtime():
    slim.uniffi_set_event_loop(asyncio.get_running_loop())
    tracing = slim.new_tracing_config()
    tracing.log_level = "error"
    slim.initialize_with_configs(slim.new_runtime_config(), tracing, [slim.new_service_config()])
    return slim.get_global_service()


def name_of(text):
    return slim.Name(*text.split("/"))


def identity_of(who):
    """`who` has a `secret`, or else a `subject`, its `key`, an `issuer`, an `audience` and the `keys` of the rest."""
    from slima2a.slim_helper import SlimIdentity

    if "secret" in who:
        return {"secret": who["secret"]}

    def key(form, text):
        return slim.JwtKeyConfig(algorithm=slim.JwtAlgorithm.ES256, format=form, key=slim.JwtKeyData.DATA(text))

    terms = {"issuer": who["issuer"], "audience": [who["audience"]], "duration": timedelta(hours=1)}
    signing = slim.JwtKeyType.ENCODING(key(slim.JwtKeyFormat.PEM, who["key"]))
    checking = slim.JwtKeyType.DECODING(key(slim.JwtKeyFormat.JWKS, who["keys"]))
    own = slim.IdentityProviderConfig.JWT(slim.ClientJwtAuth(key=signing, subject=who["subject"], **terms))
    others = slim.IdentityVerifierConfig.JWT(slim.JwtAuth(key=checking, subject=None, **terms))
    return {"identity": SlimIdentity(own, others)}


async def join(node, name, who):
    """On a link of its own, as soon as the node is there."""
    from slima2a.slim_helper import connect_and_subscribe

    config = slim.new_insecure_client_config(node)
    backoff = slim.FixedIntervalBackoff(interval=timedelta(seconds=0.1), max_attempts=10_000)
    config.backoff = slim.BackoffConfig.FIXED_INTERVAL(backoff)
    service = slim.create_service("peer")
    app, connection = await connect_and_subscribe(service, name_of(name), client_config=config, **identity_of(who))
    return SimpleNamespace(service=service, app=app, connection=connection)


async def steered(port, routes):
    import uvicorn
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route

    app = Starlette(routes=[Route("/ready", lambda _: Response()), *routes])
    await uvicorn.Server(uvicorn.Config(app, "127.0.0.1", port, log_level="warning", timeout_keep_alive=600)).serve()


async def node(port):
    """SLIM is on the next port."""

    async def ready(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    service = await start_runtime()
    await service.run_server_async(slim.new_insecure_server_config(f"127.0.0.1:{port + 1}"))
    await (await asyncio.start_server(ready, "127.0.0.1", port)).serve_forever()


async def agent(port, node, name, who):
    """Does what `behaviour` describes: at NAME in A2A 1.0, at NAME-old in 0.3, and at NAME-plain with no streams."""
    from a2a.server.request_handlers import DefaultRequestHandler
    from a2a.server.tasks import InMemoryTaskStore
    from slima2a.compat.v3_0.handler import SRPCCompatHandler
    from slima2a.handler import SRPCHandler
    from slima2a.types.v0 import a2a_pb2_slimrpc as old
    from slima2a.types.v1 import a2a_pb2_slimrpc as new
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    from tests.peers import agent_1_0, hosting

    class Noting(agent_1_0.Executor):
        async def execute(self, context, queue):
            self.metadata = context.call_context.state["slim_context"].metadata()
            await super().execute(context, queue)

    await start_runtime()
    executor, serving = Noting(), []
    for suffix, kind, stubs in (("", SRPCHandler, new), ("-old", SRPCCompatHandler, old), ("-plain", SRPCHandler, new)):
        card = agent_1_0.make_card(SimpleNamespace(name="SLIM Agent", streaming=suffix != "-plain", bindings=()))
        member = await join(node, name + suffix, who)
        server = slim.Server.new_with_connection(member.app, name_of(name + suffix), member.connection)
        stubs.add_A2AServiceServicer_to_server(
            kind(card, DefaultRequestHandler(executor, InMemoryTaskStore(), card)), server
        )
        serving.append((member, asyncio.create_task(server.serve_async())))
    noted = Route("/control/metadata", lambda _: JSONResponse(executor.metadata))
    await steered(port, [*hosting.control_routes(executor), noted])


class Clients:
    """Each order names a `node` and `who` gives it, and is answered in lines of JSON."""

    def __init__(self):
        self._sessions = {}

    @cache  # noqa: B019 - there is one
    def _joined(self, node, who):
        who = json.loads(who)
        return asyncio.ensure_future(join(node, who.get("name") or f"test/callers/{uuid4().hex}", who))

    @cache  # noqa: B019
    def _channel(self, node, who, to):
        from slima2a.client_transport import slimrpc_channel_factory

        member = self._joined(node, who).result()
        return slimrpc_channel_factory(member.app, member.connection)(to)

    async def obey(self, request):
        from starlette.responses import StreamingResponse

        order = await request.json()
        key = order.pop("node"), json.dumps(order.pop("who"))

        async def lines():
            try:
                await asyncio.shield(self._joined(*key))
                async for result in getattr(self, request.path_params["verb"])(key, **order):
                    yield json.dumps({"result": result}) + "\n"
            except (slim.RpcError, slim.SlimError) as error:
                code = error.code.name if hasattr(error, "code") else ""
                yield json.dumps({"error": f"{code} {getattr(error, 'message', error)}"}) + "\n"

        return StreamingResponse(lines())

    async def send(self, key, card, message, streaming):
        """As an application does: a client made from the card."""
        from a2a import types
        from google.protobuf.json_format import MessageToDict, ParseDict
        from slima2a.client_transport import ClientConfig, MultiAgentClientFactory

        config = ClientConfig(
            supported_protocol_bindings=["slimrpc"],
            streaming=streaming,
            slimrpc_channel_factory=lambda to: self._channel(*key, to),
        )
        client = MultiAgentClientFactory(config).create(ParseDict(card, types.AgentCard(), ignore_unknown_fields=True))
        async for response in client.send_message(ParseDict({"message": message}, types.SendMessageRequest())):
            yield MessageToDict(response)

    async def call(self, key, to, method, params, metadata, seconds=None, old=False):
        """Through the generated stub, which unlike the client can send metadata."""
        from google.protobuf import json_format, message_factory
        from slima2a.types.v0 import a2a_pb2_slimrpc as v0
        from slima2a.types.v1 import a2a_pb2_slimrpc as v1

        if old:
            from a2a.compat.v0_3.a2a_v0_3_pb2 import DESCRIPTOR
        else:
            from a2a.types.a2a_pb2 import DESCRIPTOR
        about = DESCRIPTOR.services_by_name["A2AService"].methods_by_name[method]
        request = json_format.ParseDict(params, message_factory.GetMessageClass(about.input_type)(), True)
        stub = (v0 if old else v1).A2AServiceStub(self._channel(*key, to))
        answer = getattr(stub, method)(request, seconds and timedelta(seconds=seconds), metadata)
        if about.server_streaming:
            async for item in answer:
                yield json_format.MessageToDict(item)
        else:
            yield json_format.MessageToDict(await answer)

    async def raw(self, key, to, service, method, data, metadata):
        channel = self._channel(*key, to)
        yield (await channel.call_unary_async(service, method, bytes.fromhex(data), None, metadata)).hex()

    async def open(self, key, channel, invite, encrypted=True):
        member = self._joined(*key).result()
        mls = slim.MlsSettings(header_integrity_validation_percent=100, max_seen_control_message_ids_size=None)
        config = slim.SessionConfig(
            session_type=slim.SessionType.GROUP,
            max_retries=50,
            interval=timedelta(seconds=0.2),
            metadata={},
            mls_settings=mls if encrypted else None,
        )
        self._sessions[key] = session = await member.app.create_session_and_wait_async(config, name_of(channel))
        await member.app.set_route_async(name_of(invite), member.connection)
        await session.invite_and_wait_async(name_of(invite))
        yield None

    async def accept(self, key):
        self._sessions[key] = session = await self._joined(*key).result().app.listen_for_session_async(None)
        yield str(session.destination())

    async def publish(self, key, data, kind=None, metadata=None):
        yield await self._sessions[key].publish_and_wait_async(bytes.fromhex(data), kind, metadata)

    async def hear(self, key):
        message = await self._sessions[key].get_message_async(None)
        yield {"data": message.payload.hex(), "kind": message.context.payload_type, **message.context.metadata}


async def clients(port):
    import slima2a.client_transport  # noqa: F401 - so that the first order is as quick as the rest
    from starlette.routing import Route

    await start_runtime()
    await steered(port, [Route("/{verb}", Clients().obey, methods=["POST"])])


if __name__ == "__main__":
    role, port, options = sys.argv[1:]
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run({"node": node, "agent": agent, "clients": clients}[role](int(port), **json.loads(options)))
