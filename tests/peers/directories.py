"""A node with an agent of each visibility, and directories of the kinds that Sova only reads."""

import json
from urllib.parse import parse_qsl, urlsplit

from msgspec.structs import replace

from tests.directory.desk import NOWHERE, card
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
    for name, visibility in zip(UNSEEN, ("private", "federated", "private"), strict=True):
        await desk.put(name, card(name, forecasts, skills=SKILLS), visibility=visibility)
    registry = desk.directory.registry
    record = await registry.record("unseen-held", whole=True)
    await (await registry.save([(record, replace(record, visibility="held"))]))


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
