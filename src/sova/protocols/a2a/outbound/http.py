"""JSON-RPC and HTTP+JSON toward an agent."""

import itertools
from collections.abc import AsyncGenerator, Mapping
from typing import Any, Protocol, TypeAlias
from urllib.parse import quote

from yarl import URL

from sova.model import json
from sova.model.errors import InvalidAgentResponse, SovaError
from sova.model.json import Object
from sova.model.task import MAX_TASK_BYTES, Note
from sova.net import sse
from sova.net.client import Client, Response, Route
from sova.protocols.a2a.outbound.candidates import Candidate
from sova.protocols.a2a.wire import V10, errors, protobuf
from sova.protocols.a2a.wire.operation import ROUTES, STREAMING, Operation, split_extensions
from sova.protocols.upstream import is_stream, read_object, refusal

Results: TypeAlias = AsyncGenerator[list[Any], None]
"""An operation's results in batches. The first may start with a Note of the extensions in use."""


class Binding(Protocol):
    def call(self, operation: Operation, params: Object, task_id: str, headers: Mapping[str, str]) -> Results: ...


class _Http:
    def __init__(self, candidate: Candidate, client: Client, route: Route) -> None:
        self._url, self._dialect, self._tenant = candidate.url, candidate.dialect, candidate.tenant
        self._client, self._route = client, route
        common = {"Content-Type": "application/json", "A2A-Version": self._dialect.version}
        self._headers = {
            operation: {
                **common,
                "Accept": "text/event-stream" if operation in STREAMING else "application/json",
            }
            for operation in Operation
        }

    async def call(self, operation: Operation, params: Object, task_id: str, headers: Mapping[str, str]) -> Results:
        method, url, body = self._request(operation, params, task_id)
        sent = {**self._headers[operation], **headers} if headers else self._headers[operation]
        with await self._client.request(method, url, self._route, sent, body) as response:
            if response.status >= 300:
                raise await self._refusal(response)
            activated = response.headers.get(self._dialect.extensions_header) if headers else None
            first: list[Any] = [Note(extensions=split_extensions(activated))] if activated else []
            if not is_stream(response):
                yield [*first, self._result(await response.read(MAX_TASK_BYTES))]
                return
            parser = sse.Parser(MAX_TASK_BYTES)
            while (arrived := await response.events(parser)) is not None:
                batch, first = first, []
                try:
                    for data in arrived:
                        if data != b"[DONE]":
                            batch.append(self._result(data))
                except SovaError:
                    if batch:
                        yield batch  # What came before the error still counts.
                    raise
                if batch and type(batch[-1]) is Note:
                    first = batch
                elif batch:
                    yield batch

    async def _refusal(self, response: Response) -> SovaError:
        return await refusal(response, self._error)

    def _request(self, operation: Operation, params: Object, task_id: str) -> tuple[str, URL, bytes | None]:
        raise NotImplementedError

    def _result(self, data: bytes) -> Object:
        raise NotImplementedError

    def _error(self, body: Object, status: int) -> SovaError | None:
        raise NotImplementedError


class JsonRpcBinding(_Http):
    _ids = itertools.count(1)

    def _request(self, operation: Operation, params: Object, task_id: str) -> tuple[str, URL, bytes | None]:
        if self._tenant:
            params = {**params, "tenant": self._tenant}
        method = self._dialect.methods[operation]
        return (
            "POST",
            self._url,
            json.encode({"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}),
        )

    def _result(self, data: bytes) -> Object:
        body = read_object(data)
        result = body.get("result")
        if type(result) is dict:
            return result
        raise self._error(body, 200) or InvalidAgentResponse("the agent's answer has neither a result nor an error")

    def _error(self, body: Object, status: int) -> SovaError | None:
        is_jsonrpc = status == 200 or "jsonrpc" in body
        return errors.read_jsonrpc(body["error"]) if is_jsonrpc and body.get("error") else None


class RestBinding(_Http):
    def _request(self, operation: Operation, params: Object, task_id: str) -> tuple[str, URL, bytes | None]:
        routes = [(method, path) for it, method, path in ROUTES if it is operation]
        if self._dialect is V10:
            method, path = routes[0]
            prefix = f"/{quote(self._tenant, safe='')}" if self._tenant else ""
        else:
            (method, path), prefix = routes[-1], "/v1"
            params = protobuf.fit(params, protobuf.METHODS[self._dialect][operation].request)
        path = self._url.raw_path.rstrip("/") + prefix + path.format(taskId=quote(task_id, safe=""))
        url = self._url.with_path(path, encoded=True, keep_query=True)
        return method, url, json.encode(params) if method == "POST" else None

    def _result(self, data: bytes) -> Object:
        body = read_object(data)
        if "error" in body and len(body) == 1:
            raise self._error(body, 500) or InvalidAgentResponse("the agent's stream ended with an error")
        return body

    def _error(self, body: Object, status: int) -> SovaError | None:
        return errors.read_rest(body, status)
