from uuid import uuid4

import httpx

from tests.peers.processes import PATIENCE

KEYS = {name: f"{name}-has-a-key-for-slim" for name in ("alice", "members", "ward")}
GATEWAY = "acme/sova/gateway"

http = httpx.Client(trust_env=False, timeout=PATIENCE)


def bearer(name):
    return {"Authorization": f"Bearer {KEYS[name]}"}


def message(text, **fields):
    return {"messageId": uuid4().hex, "role": "ROLE_USER", "parts": [{"text": text}], **fields}


def text_of(task):
    return "".join(part["text"] for it in task["artifacts"] for part in it["parts"])


def card_of(sova, agent):
    url = f"{sova.agent_url(agent)}/.well-known/agent-card.json"
    return http.get(url, headers=bearer("alice")).raise_for_status().json()


def send(sova, agent, sent, headers=()):
    """Over HTTP, as Alice."""
    headers = bearer("alice") | {"A2A-Version": "1.0"} | dict(headers)
    return http.post(f"{sova.agent_url(agent)}/message:send", json={"message": sent}, headers=headers).json()
