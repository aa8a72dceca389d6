"""The official 0.3 client, behind the same calls as `client_1_0`.

The client itself runs in `driver_0_3`. The 1.x SDK's own conversions turn what it sends and receives into
1.0 types, so a scenario is written once.
"""

import contextlib
import json
import subprocess

from a2a import types
from a2a.compat.v0_3 import conversions
from a2a.compat.v0_3 import types as old

from tests.interop.client_1_0 import payload
from tests.peers.processes import ROOT, python_for

# The 0.3 client has no error types, so these are the codes that each binding of its server gives.
ERRORS = {
    **dict.fromkeys([-32001, 404, "NOT_FOUND"], types.TaskNotFoundError),
    **dict.fromkeys([-32002, 409, "UNIMPLEMENTED"], types.TaskNotCancelableError),
    "FAILED_PRECONDITION": types.TaskNotCancelableError,  # 1.0's code is as good: 0.3 prescribes none.
}


class Driver(subprocess.Popen):
    """The process that holds the client, for one connection at a time."""

    def __init__(self):
        command = [python_for("0.3"), "-m", "tests.interop.driver_0_3"]
        super().__init__(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def call(self, *request):
        line = json.dumps(request, default=lambda model: model.model_dump(exclude_none=True))
        print(line, file=self.stdin, flush=True)
        answer = json.loads(self.stdout.readline())
        if "error" in answer:
            raise ERRORS.get(answer["code"], RuntimeError)(answer["error"])
        return answer["result"]

    @contextlib.asynccontextmanager
    async def connect(self, url, binding, headers):
        try:
            yield Client(read_card(self.call("connect", url, binding, headers)), self.call)
        finally:
            self.call("disconnect")


class Client:
    def __init__(self, card, call):
        self.card = card
        self._call = call

    async def extended_card(self):
        return read_card(self._call("extended_card"))

    async def send(self, message, *, extension=None, metadata=None, **configuration):
        message = conversions.to_compat_message(message)
        configuration = types.SendMessageConfiguration(**configuration)
        configuration = conversions.to_compat_send_message_configuration(configuration)
        return read_event(self._call("send", message, configuration, metadata, extension))

    def stream(self, message):
        return self._events(self._call("stream", conversions.to_compat_message(message)))

    def subscribe(self, task_id):
        return self._events(self._call("subscribe", task_id))

    async def get(self, task_id, history_length=None):
        return read_event(self._call("get", task_id, history_length))

    async def cancel(self, task_id):
        return read_event(self._call("cancel", task_id))

    async def set_push(self, config):
        config = conversions.to_compat_task_push_notification_config(config)
        return read_push_config(self._call("set_push", config))

    async def get_push(self, task_id, config_id):
        return read_push_config(self._call("get_push", task_id, config_id))

    @staticmethod
    def read_push(body):
        """The event in a webhook's body, which in 0.3 is always the whole task."""
        return conversions.to_core_task(old.Task(**body))

    async def _events(self, stream):
        finals = []
        while event := self._call("read", stream):
            finals.append(event.get("final"))
            yield read_event(event)
        # The conversion drops `final`, so it is checked here. Only status updates have one.
        assert not any(finals[:-1]), "The stream went on after its final event."
        assert finals[-1:] != [False], "The stream ended on an update that was not final."


def read_card(card):
    return conversions.to_core_agent_card(old.AgentCard(**card))


def read_event(event):
    return payload(conversions.to_core_stream_response(old.SendStreamingMessageSuccessResponse(result=event)))


def read_push_config(config):
    return conversions.to_core_task_push_notification_config(old.TaskPushNotificationConfig(**config))
