"""The upstream's ACP and AConP agents, which say a text back."""

from uuid import uuid4

from bench.calls import Json, chunks

ACONP_ID = "00000000-0000-4000-8000-000000000000"
MANIFEST = {"name": "echo", "description": "Echo", "input_content_types": ["*/*"], "output_content_types": ["*/*"]}
_TALK = {"type": "object", "properties": {"text": {"type": "string"}, "data": {}, "files": {}}}
DESCRIPTOR = {
    "metadata": {"ref": {"name": "echo", "version": "1"}, "description": "Echo"},
    "specs": {"capabilities": {}, "input": _TALK, "output": _TALK, "config": {}},
}

_waiting: dict[bytes, Json] = {}


def acp_run(request: Json) -> list[Json | bytes]:
    """The events that the SDK's server sends, which hold the text three times."""
    run = {"run_id": str(uuid4()), "session_id": request.get("session_id") or str(uuid4()), "agent_name": "echo"}
    message = {
        "role": "agent/echo",
        "parts": [{"content": it} for it in chunks(request["input"][0]["parts"][0]["content"])],
    }
    return [
        {"type": "run.created", "run": run | {"status": "created", "output": []}},
        {"type": "run.in-progress", "run": run | {"status": "in-progress", "output": []}},
        {"type": "message.created", "message": message | {"parts": []}},
        *({"type": "message.part", "part": it} for it in message["parts"]),
        {"type": "message.completed", "message": message},
        {"type": "run.completed", "run": run | {"status": "completed", "output": [message]}},
    ]


def aconp_run(request: Json) -> Json:
    run = {"run_id": str(uuid4()), "agent_id": ACONP_ID, "status": "pending", "creation": {}}
    output = {"type": "result", "values": request["input"]}
    _waiting[f"/aconp/runs/{run['run_id']}/wait".encode()] = {"run": run | {"status": "success"}, "output": output}
    return run


def aconp_outcome(path: bytes) -> Json:
    return _waiting.pop(path)
