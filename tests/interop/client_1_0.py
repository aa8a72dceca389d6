"""The official 1.x client, behind the few calls that the scenarios make."""

import contextlib
from dataclasses import replace
from functools import partial

from a2a import types
from a2a.client import A2ACardResolver, ClientCallContext, ClientConfig, ClientFactory
from a2a.extensions.common import HTTP_EXTENSION_HEADER
from google.protobuf.json_format import ParseDict

from tests.interop.connections import grpc_channel, http_client


@contextlib.asynccontextmanager
async def connect(url, binding, headers):
    async with http_client(headers) as http:
        config = ClientConfig(
            httpx_client=http,
            grpc_channel_factory=partial(grpc_channel, headers=headers),
            supported_protocol_bindings=[binding],
        )
        card = await A2ACardResolver(http, url).get_agent_card()
        async with (
            ClientFactory(config).create(card) as sdk,
            ClientFactory(replace(config, streaming=False)).create(card) as unary_sdk,
        ):
            yield Client(card, sdk, unary_sdk)


class Client:
    def __init__(self, card, sdk, unary_sdk):
        self.card = card
        self.sdk = sdk
        self._unary_sdk = unary_sdk

    async def extended_card(self):
        return await self.sdk.get_extended_agent_card(types.GetExtendedAgentCardRequest())

    async def send(self, message, *, extension=None, metadata=None, **configuration):
        request = types.SendMessageRequest(message=message, configuration=configuration, metadata=metadata)
        context = ClientCallContext(service_parameters=extension and {HTTP_EXTENSION_HEADER: extension})
        [response] = [response async for response in self._unary_sdk.send_message(request, context=context)]
        return payload(response)

    async def stream(self, message):
        async for response in self.sdk.send_message(types.SendMessageRequest(message=message)):
            yield payload(response)

    async def subscribe(self, task_id):
        async for response in self.sdk.subscribe(types.SubscribeToTaskRequest(id=task_id)):
            yield payload(response)

    async def get(self, task_id, history_length=None):
        return await self.sdk.get_task(types.GetTaskRequest(id=task_id, history_length=history_length))

    async def cancel(self, task_id):
        return await self.sdk.cancel_task(types.CancelTaskRequest(id=task_id))

    async def set_push(self, config):
        return await self.sdk.create_task_push_notification_config(config)

    async def get_push(self, task_id, config_id):
        request = types.GetTaskPushNotificationConfigRequest(task_id=task_id, id=config_id)
        return await self.sdk.get_task_push_notification_config(request)

    @staticmethod
    def read_push(body):
        """The event in a webhook's body."""
        return payload(ParseDict(body, types.StreamResponse()))


def payload(response):
    return getattr(response, response.WhichOneof("payload"))
