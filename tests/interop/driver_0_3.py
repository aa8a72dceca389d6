"""Drives the official 0.3 client for `client_0_3`, in that SDK's own environment.

Each line of input is a JSON array: the name of a method of `Driver`, then its arguments. Each gets one line
of output, which holds a `result`, or an `error` with the binding's own `code`.
"""

import asyncio
import contextlib
import json
import sys
import traceback
from dataclasses import replace
from functools import partial

import grpc
from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.client.errors import A2AClientHTTPError, A2AClientJSONRPCError

from tests.interop.connections import TIMEOUT, grpc_channel, http_client


class Driver:
    def __init__(self):
        self.resources = contextlib.AsyncExitStack()
        self.streams = []

    async def connect(self, url, binding, headers):
        http = await self.resources.enter_async_context(http_client(headers))
        self.config = ClientConfig(
            httpx_client=http,
            grpc_channel_factory=partial(grpc_channel, headers=headers),
            supported_transports=[binding],
        )
        self.card = await A2ACardResolver(http, url).get_agent_card()
        self.sdk = self._client()
        return self.card

    async def disconnect(self):
        await self.resources.aclose()

    async def extended_card(self):
        return await self.sdk.get_card()

    async def send(self, message, configuration, metadata, extension):
        # These go in the client's settings: given with the call, a webhook crashes its REST and gRPC code.
        configuration = types.MessageSendConfiguration(**configuration)
        push = configuration.push_notification_config
        sdk = self._client(
            streaming=False,
            polling=not configuration.blocking,
            push_notification_configs=[push] if push else [],
        )
        responses = sdk.send_message(
            types.Message(**message), request_metadata=metadata, extensions=extension and [extension]
        )
        [response] = [response async for response in responses]
        return payload(response)

    async def stream(self, message):
        return self._keep(self.sdk.send_message(types.Message(**message)))

    async def subscribe(self, task_id):
        return self._keep(self.sdk.resubscribe(types.TaskIdParams(id=task_id)))

    async def read(self, stream):
        return payload(await anext(self.streams[stream], None))

    async def get(self, task_id, history_length):
        return await self.sdk.get_task(types.TaskQueryParams(id=task_id, history_length=history_length))

    async def cancel(self, task_id):
        return await self.sdk.cancel_task(types.TaskIdParams(id=task_id))

    async def set_push(self, config):
        return await self.sdk.set_task_callback(types.TaskPushNotificationConfig(**config))

    async def get_push(self, task_id, config_id):
        params = types.GetTaskPushNotificationConfigParams(id=task_id, push_notification_config_id=config_id)
        return await self.sdk.get_task_callback(params)

    def _client(self, **settings):
        client = ClientFactory(replace(self.config, **settings)).create(self.card)
        self.resources.push_async_callback(client.close)
        return client

    def _keep(self, stream):
        self.resources.push_async_callback(stream.aclose)
        self.streams.append(stream)
        return len(self.streams) - 1


def payload(response):
    """What arrived, out of the client's pair of the task so far and its latest update."""
    if isinstance(response, tuple):
        task, update = response
        return update or task
    return response


def error_code(error):
    match error:
        case A2AClientJSONRPCError():
            return error.error.code
        case A2AClientHTTPError():
            return error.status_code
        case grpc.aio.AioRpcError():
            return error.code().name
    return None


async def main():
    driver = Driver()
    while line := await asyncio.to_thread(sys.stdin.readline):
        method, *arguments = json.loads(line)
        try:
            async with asyncio.timeout(TIMEOUT):
                answer = {"result": await getattr(driver, method)(*arguments)}
        except Exception as error:  # noqa: BLE001 - The test raises it again on its side.
            answer = {"error": traceback.format_exc(), "code": error_code(error)}
        print(json.dumps(answer, default=lambda model: model.model_dump(exclude_none=True)), flush=True)


if __name__ == "__main__":
    asyncio.run(main())
