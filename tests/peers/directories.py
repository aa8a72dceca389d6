"""A node with an agent of each visibility, and directories of the kinds that Sova only reads."""

import json
from urllib.parse import parse_qsl, urlsplit
from uuid import UUID

from tests.directory.desk import CALLERS, NOWHERE, card
from tests.peers.website import Website

SKILLS = [
    {"id": "forecast", "name": "Forecast", "description": "Tomorrow's weather.", "tags": ["outdoor"]},
    {"id": "alerts", "name": "Alerts", "description": "Storm warnings.", "tags": ["safety"]},
]
UNSEEN = ("unseen-private", "unseen-federated", "unseen-held")


async def populate(desk):
    """`weather` and `translator` are public. The others would match any search that `weather` does."""
    forecasts = "Forecasts the weather for any city."
    await desk.put("weather", card("Weather", forecasts, skills=SKILLS), visibility="public")
    await desk.put("translator", card("Translator", "Translates text."), visibility="public")
    for name, visibility in zip(UNSEEN, ("private", "federated", "public"), strict=True):
        await desk.put(name, card(name, forecasts, skills=SKILLS), visibility=visibility, verify=name == "unseen-held")
    assert await held(desk) == ["unseen-held"]


def discreet(answer):
    """The answer's JSON, which shows no agent that is not public, and no agent's own address."""
    assert answer.status_code == 200, answer.text
    assert "unseen" not in answer.text
    assert urlsplit(NOWHERE).hostname not in answer.text
    return answer.json()


def titles(findings):
    assert findings.problems == []
    return sorted({it.sighting.description.name for it in findings.seen})


class Api(Website):
    """Each of `routes`, by method and path, is a function of the query and the body. It returns what `pages` holds."""

    def __init__(self, routes):
        super().__init__()
        self.routes, self.calls = routes, []

        class Handler(self.RequestHandlerClass):
            def do_GET(self):
                url, size = urlsplit(self.path), int(self.headers["Content-Length"] or 0)
                query, body = dict(parse_qsl(url.query)), json.loads(self.rfile.read(size)) if size else None
                self.server.calls.append((self.command, url.path, query, body))
                if route := routes.get(f"{self.command} {url.path}"):
                    self.server.pages[self.path] = route(query, body)
                super().do_GET()

            def do_POST(self):
                self.do_GET()

        self.RequestHandlerClass = Handler


OTHER = "the-key-of-another-lab"
LAB = "the-key-of-a-lab"
REGISTRANTS = {
    "callers": {**CALLERS, "lab": {"key": LAB}, "lab2": {"key": OTHER}},
    "trust": {"registration": {"callers": ["lab*"], "quota": 2}},
}


async def accept(desk, name):
    version = (await desk.read(f"trust/{name}", desk.admin))["version"]
    (await desk.request("POST", f"/api/trust/{name}/accept", desk.admin, json={"version": version})).raise_for_status()


async def held(desk):
    return [it["name"] for it in (await desk.read("agents", desk.admin))["agents"] if it["visibility"] == "held"]


def a2a_registry(count):
    """As a2aregistry.org's server answers."""
    agents = [
        {
            "protocolVersion": "0.3.0",
            "name": f"Agent {number}",
            "description": "Works.",
            "author": "Acme",
            "wellKnownURI": f"https://agent-{number}.example/.well-known/agent.json",
            "url": f"https://agent-{number}.example/rpc",
            "version": "1.0.0",
            "provider": None,
            "capabilities": {"streaming": False},
            "defaultInputModes": ["text/plain"],
            "defaultOutputModes": ["text/plain"],
            "skills": SKILLS,
            "id": str(UUID(int=number)),
            "is_healthy": True,
            "last_health_check": "2026-01-01T00:00:00Z",
        }
        for number in range(count)
    ]

    def listing(query, _):
        found = [it for it in agents if query.get("search", "") in it["name"]]
        offset, limit = int(query.get("offset", 0)), min(int(query.get("limit", 50)), 100)
        return {"agents": found[offset : offset + limit], "total": len(found), "limit": limit, "offset": offset}

    return Api({"GET /api/agents": listing})
