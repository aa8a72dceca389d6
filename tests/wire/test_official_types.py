"""The official SDK's types accept what Sova writes, with none of their leniency."""

from a2a.compat.v0_3 import conversions
from a2a.compat.v0_3 import types as v03
from google.protobuf.json_format import ParseDict
from hypothesis import given
from msgspec.structs import replace

from sova.model import json
from sova.model.content import Message
from sova.model.task import ArtifactUpdate, StatusUpdate, Task
from sova.protocols.a2a.wire import V03, V10
from sova.protocols.a2a.wire.operation import Operation
from tests.wire.bindings import JSON_1_0, JSONRPC_0_3, REST_0_3
from tests.wire.values import Values, documents, exact_in_a_double, seeded, webhooks, wire

VALUES = Values(documents(exact_in_a_double))  # The SDK holds every number in a double.
TYPES_0_3 = {
    Task: v03.Task,
    Message: v03.Message,
    StatusUpdate: v03.TaskStatusUpdateEvent,
    ArtifactUpdate: v03.TaskArtifactUpdateEvent,
}


def assert_pydantic_takes(kind, written):
    parsed = kind.model_validate_json(json.encode(written), strict=True, extra="forbid")
    assert parsed.model_dump(mode="json", exclude_unset=True) == written
    return parsed


def assert_protobuf_takes(kind, written):
    parsed = ParseDict(written, kind(), ignore_unknown_fields=False)
    assert kind.FromString(parsed.SerializeToString()) == parsed
    return parsed


@seeded(150)
@given(VALUES.updates)
def test_updates(update):
    for binding in (JSON_1_0, REST_0_3):
        [written] = binding.write_update(update)
        assert assert_protobuf_takes(binding.method().response, written).WhichOneof("payload")
    [written] = JSONRPC_0_3.write_update(update)
    assert_pydantic_takes(TYPES_0_3[type(update)], written)


@seeded(60)
@given(VALUES.sends, webhooks)
def test_sends(send, webhook):
    send.options.webhook = webhook
    for binding in (JSON_1_0, REST_0_3):
        assert_protobuf_takes(binding.method().request, binding.write_send(send))
    assert_pydantic_takes(v03.MessageSendParams, JSONRPC_0_3.write_send(send))


@seeded(60)
@given(VALUES.sends)
def test_the_sdk_takes_0_3_data_to_mean_what_sova_meant(send):
    for part in send.message.parts:
        if part.raw is None and part.url is None:
            part = replace(part, media_type="", filename="")  # The SDK drops these.
        theirs = conversions.to_core_part(v03.Part.model_validate(wire(V03.part.write(part))))
        assert theirs == ParseDict(wire(V10.part.write(part)), type(theirs)())


@seeded(30)
@given(webhooks)
def test_webhooks(webhook):
    for binding in (JSON_1_0, REST_0_3):
        dialect = binding.dialect
        assert_protobuf_takes(binding.method(Operation.GET_WEBHOOK).response, dialect.write_task_webhook("t", webhook))
        assert_protobuf_takes(binding.method(Operation.LIST_WEBHOOKS).response, dialect.write_webhooks("t", [webhook]))
    assert_pydantic_takes(v03.TaskPushNotificationConfig, V03.write_task_webhook("t", webhook))
