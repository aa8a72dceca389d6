"""A stock agent on a2a-sdk 0.3. In that environment, run `python -m tests.peers.agent_0_3 --port PORT`."""

import base64
from functools import partial

import httpx
from a2a.grpc.a2a_pb2_grpc import add_A2AServiceServicer_to_server
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler, GrpcHandler
from a2a.server.tasks import (
    BasePushNotificationSender,
    InMemoryPushNotificationConfigStore,
    InMemoryTaskStore,
    TaskUpdater,
)
from a2a.types import AgentCard, FileWithBytes, Part, TextPart
from a2a.utils import get_file_parts, new_agent_parts_message, new_task
from starlette.routing import Mount

from tests.peers import hosting
from tests.peers.behaviour import EXTENSION, Behaviour


class Executor(Behaviour, AgentExecutor):
    async def execute(self, context, queue):
        if EXTENSION in context.requested_extensions:
            context.add_activated_extension(EXTENSION)  # The 1.x SDK has no such call.
        await super().execute(context, queue)

    def updater(self, context, queue):
        return TaskUpdater(queue, context.task_id, context.context_id)

    def new_task(self, message):
        return new_task(message)

    def new_reply(self, message):
        return new_agent_parts_message(message.parts, context_id=message.context_id)

    def text(self, text):
        return Part(TextPart(text=text))

    def files(self, message):
        files = get_file_parts(message.parts)
        return [base64.b64decode(file.bytes) for file in files if isinstance(file, FileWithBytes)]

    async def pause(self, update, message):
        await update(message, final=True)


def make_card(options, *, extended=False):
    interfaces = [{"transport": name, "url": hosting.address(options, name)} for name in options.bindings]
    return AgentCard(
        **hosting.card_fields(options, extended=extended),
        url=interfaces[0]["url"],
        preferred_transport=interfaces[0]["transport"],
        additional_interfaces=interfaces,
        supports_authenticated_extended_card=True,
    )


def main():
    options = hosting.parse_options()
    card, extended_card = make_card(options), make_card(options, extended=True)
    executor = Executor()
    webhooks = InMemoryPushNotificationConfigStore()
    handler = DefaultRequestHandler(
        executor,
        InMemoryTaskStore(),
        push_config_store=webhooks,
        push_sender=BasePushNotificationSender(httpx.AsyncClient(trust_env=False), webhooks),
    )
    routes = [
        *A2AStarletteApplication(card, handler, extended_card).routes(),
        Mount(hosting.REST_PREFIX, A2ARESTFastAPIApplication(card, handler, extended_card).build()),
    ]
    # 0.3's gRPC service has one call for a card, and clients use it to get the extended one.
    service = GrpcHandler(extended_card, handler)
    hosting.serve(options, executor, routes, partial(add_A2AServiceServicer_to_server, service))


if __name__ == "__main__":
    main()
