"""One JSON-RPC request, however it came: how it is read, and how answers are wrapped."""

from typing import Any

from sova.model import errors, json
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.protocols.a2a.wire import V01, V03, V10
from sova.protocols.a2a.wire.errors import write_jsonrpc
from sova.protocols.a2a.wire.operation import Operation

# A method's name gives away its version, so a caller that forgets the header is still understood.
METHODS = {name: (dialect, operation) for dialect in (V01, V03, V10) for operation, name in dialect.methods.items()}


class JsonRpc:
    dialect = V10
    id: Any = None

    def parse(self, body: Any) -> tuple[Operation, Object]:
        if type(body) is not dict:
            raise errors.InvalidRequest("expected one JSON-RPC request; batches are not supported")
        if type(body.get("id")) in (dict, list, bool):
            raise errors.InvalidRequest("`id` must be a string or a number")
        self.id, method, params = body.get("id"), body.get("method"), body.get("params")
        if body.get("jsonrpc") != "2.0" or type(method) is not str:
            raise errors.InvalidRequest('a JSON-RPC request needs "jsonrpc": "2.0" and a `method`')
        if method not in METHODS:
            raise errors.UnknownMethod(f"there is no method {method[:100]!r}")
        self.dialect, operation = METHODS[method]
        if params is not None and type(params) is not dict:
            raise errors.InvalidParams("`params` must be an object")
        return operation, params or {}

    def result(self, result: Any, operation: Operation) -> bytes:
        return json.encode({"jsonrpc": "2.0", "id": self.id, "result": result})

    def error(self, error: SovaError) -> tuple[int, bytes]:
        status, written = write_jsonrpc(error, self.dialect)
        return status, json.encode({"jsonrpc": "2.0", "id": self.id, "error": written})
