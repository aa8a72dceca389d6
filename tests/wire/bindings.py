"""Each way in which a value can cross the wire, there and back."""

from typing import NamedTuple

from sova.protocols.a2a.wire import V01, V03, V03_PROTO, V10, Dialect, protobuf
from sova.protocols.a2a.wire.operation import Operation
from tests.wire.values import task_around, wire


class Binding(NamedTuple):
    name: str
    dialect: Dialect
    grpc: bool = False

    def __repr__(self):
        return self.name

    def method(self, operation=Operation.STREAM):
        return protobuf.METHODS[self.dialect][operation]

    def carry(self, written, side):
        """`side` is "request" or "response"."""
        if self.grpc:
            kind = getattr(self.method(), side)
            return protobuf.decode(protobuf.encode(written, kind), kind)
        return wire(protobuf.fit(written, getattr(self.method(), side)) if self.dialect is V03_PROTO else written)

    def write_send(self, send):
        return self.carry(self.dialect.write_send(send), "request")

    def write_update(self, update):
        items = self.dialect.write_update(update, task_around(update), last=False)
        return [self.carry(item, "response") for item in items]


JSON_1_0, GRPC_1_0 = Binding("1.0", V10), Binding("1.0 gRPC", V10, grpc=True)
JSONRPC_0_3 = Binding("0.3 JSON-RPC", V03)
REST_0_3, GRPC_0_3 = Binding("0.3 REST", V03_PROTO), Binding("0.3 gRPC", V03_PROTO, grpc=True)
JSONRPC_0_1 = Binding("0.1", V01)

CURRENT = [JSON_1_0, GRPC_1_0, JSONRPC_0_3, REST_0_3, GRPC_0_3]
ALL = [*CURRENT, JSONRPC_0_1]
