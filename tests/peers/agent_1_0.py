"""A stock agent on a2a-sdk 1.x. Run it with `python -m tests.peers.agent_1_0 --port PORT`."""

from functools import partial

import httpx
from a2a.helpers import get_raw_parts, new_message, new_task_from_user_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCard, Part
from a2a.types.a2a_pb2_grpc import add_A2AServiceServicer_to_server
from google.protobuf.json_format import ParseDict

from tests.peers import hosting
from tests.peers.behaviour import Behaviour


class Executor(Behaviour, AgentExecutor):
    def updater(self, context, queue):
        return TaskUpdater(queue, context.task_id, context.context_id)

    def new_task(self, message):
        return new_task_from_user_message(message)

    def new_reply(self, message):
        return new_message(list(message.parts), context_id=message.context_id)

    def text(self, text):
        return Part(text=text)

    def files(self, message):
        return get_raw_parts(message.parts)

    async def pause(self, update, message):
        await update(message)


def make_card(options, *, extended=False):
    card = ParseDict(hosting.card_fields(options, extended=extended), AgentCard())
    card.capabilities.extended_agent_card = True
    for binding in options.bindings:
        url = hosting.address(options, binding)
        card.supported_interfaces.add(url=url, protocol_binding=binding, protocol_version="1.0")
    return card


def main():
    options = hosting.parse_options()
    card = make_card(options)
    executor = Executor()
    webhooks = InMemoryPushNotificationConfigStore()
    handler = DefaultRequestHandler(
        executor,
        InMemoryTaskStore(),
        card,
        extended_agent_card=make_card(options, extended=True),
        push_config_store=webhooks,
        push_sender=BasePushNotificationSender(httpx.AsyncClient(trust_env=False), webhooks),
    )
    routes = [
        *create_agent_card_routes(card),
        *create_jsonrpc_routes(handler, "/"),
        *create_rest_routes(handler, path_prefix=hosting.REST_PREFIX),
    ]
    hosting.serve(options, executor, routes, partial(add_A2AServiceServicer_to_server, GrpcHandler(handler)))


if __name__ == "__main__":
    main()
