"""A caller for each of A2A's bindings. Each holds one connection and makes one call at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from time import perf_counter
from typing import Protocol, Self

import grpc
import msgspec
from a2a.types import a2a_pb2, a2a_pb2_grpc
from google.protobuf.json_format import MessageToDict, ParseDict

from bench import Failure
from bench.calls import Call, Json
from bench.connection import HOST, Connection
from bench.replies import Task, fold, sse_data

AGENT = "canned"
KEY = "a-key-for-benchmarks-only"


@dataclass(frozen=True, slots=True)
class Address:
    port: int
    agent: str = AGENT
    key: str = KEY


class Caller(Protocol):
    @classmethod
    async def open(cls, address: Address) -> Self: ...

    async def send(self, call: Call, message_id: str) -> tuple[Task, float]:
        """The task that came back, and the seconds that it took, not counting the time to parse it."""

    async def close(self) -> None: ...


class HttpCaller:
    version = "1.0"

    def __init__(self, connection: Connection, address: Address) -> None:
        self.connection = connection
        self._path = f"/agents/{address.agent}"
        self.show(address.key)

    def show(self, key: str) -> None:
        self._headers = (
            f"Authorization: Bearer {key}\r\nA2A-Version: {self.version}\r\nContent-Type: application/json\r\n"
        )

    @classmethod
    async def open(cls, address: Address) -> Self:
        return cls(await Connection.open(address.port), address)

    async def close(self) -> None:
        self.connection.close()

    async def _post(
        self, suffix: str, body: Json, as_event: Callable[[Json], Json], *, stream: bool = False
    ) -> tuple[Task, float]:
        encoded = msgspec.json.encode(body)
        response = await self.connection.request("POST", self._path + suffix, self._headers, encoded)
        try:
            if response.status != 200:
                raise ValueError("the status is not 200")
            documents = sse_data(response.body) if stream else [response.body]
            return fold(as_event(msgspec.json.decode(document)) for document in documents), response.seconds
        except (msgspec.DecodeError, KeyError, TypeError, ValueError) as error:
            raise Failure(f"no task ({error!r}) in HTTP {response.status}: {response.body[-600:]}") from error


class JsonRpcCaller(HttpCaller):
    async def send(self, call: Call, message_id: str) -> tuple[Task, float]:
        method = "SendStreamingMessage" if call.stream else "SendMessage"
        return await self._rpc(method, message_id, call.params(message_id), stream=call.stream)

    async def get(self, task_id: str) -> Task:
        task, _ = await self._rpc("GetTask", task_id, {"id": task_id}, lambda result: {"task": result})
        return task

    async def _rpc(
        self,
        method: str,
        rpc_id: str,
        params: Json,
        as_event: Callable[[Json], Json] = lambda result: result,
        *,
        stream: bool = False,
    ) -> tuple[Task, float]:
        def unwrap(reply: Json) -> Json:
            if reply["id"] != rpc_id:
                raise ValueError("the reply is to another request")
            return as_event(reply["result"])

        request = {"jsonrpc": "2.0", "id": rpc_id, "method": method, "params": params}
        return await self._post("", request, unwrap, stream=stream)


class JsonRpc03Caller(JsonRpcCaller):
    """It sends no script."""

    version = "0.3"

    async def send(self, call: Call, message_id: str) -> tuple[Task, float]:
        parts = [{"kind": "text", "text": call.text}]
        message = {"kind": "message", "messageId": message_id, "role": "user", "parts": parts}
        params = {"message": message, "configuration": {"blocking": True}}
        method = "message/stream" if call.stream else "message/send"
        return await self._rpc(method, message_id, params, self._upgrade, stream=call.stream)

    @staticmethod
    def _upgrade(event: Json) -> Json:
        if event["kind"] == "artifact-update":
            return {"artifactUpdate": event}
        status = {"state": f"TASK_STATE_{event['status']['state'].upper()}"}
        return {"task" if event["kind"] == "task" else "statusUpdate": event | {"status": status}}


class RestCaller(HttpCaller):
    async def send(self, call: Call, message_id: str) -> tuple[Task, float]:
        verb = "stream" if call.stream else "send"
        return await self._post(f"/message:{verb}", call.params(message_id), lambda reply: reply, stream=call.stream)


class GrpcCaller:
    """To the port after the address's."""

    def __init__(self, address: Address) -> None:
        # Channels to one address would otherwise share a connection.
        options = [
            ("grpc.use_local_subchannel_pool", 1),
            ("grpc.enable_http_proxy", 0),
            ("grpc.max_receive_message_length", -1),
        ]
        self._channel = grpc.aio.insecure_channel(f"{HOST}:{address.port + 1}", options)
        self._stub = a2a_pb2_grpc.A2AServiceStub(self._channel)
        self._tenant = address.agent
        self._metadata = (("authorization", f"Bearer {address.key}"), ("a2a-version", "1.0"))

    @classmethod
    async def open(cls, address: Address) -> Self:
        return cls(address)

    async def close(self) -> None:
        await self._channel.close()

    async def send(self, call: Call, message_id: str) -> tuple[Task, float]:
        request = ParseDict(call.params(message_id), a2a_pb2.SendMessageRequest(tenant=self._tenant))
        try:
            sent_at = perf_counter()
            if call.stream:
                replies = [it async for it in self._stub.SendStreamingMessage(request, metadata=self._metadata)]
            else:
                replies = [await self._stub.SendMessage(request, metadata=self._metadata)]
            seconds = perf_counter() - sent_at
            return fold(map(MessageToDict, replies)), seconds
        except (grpc.aio.AioRpcError, KeyError, ValueError) as error:
            raise Failure(f"no task from gRPC: {error}") from error
