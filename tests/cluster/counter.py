"""A node's management API, as its admin uses it."""

from tests.calls.harness import until
from tests.systems.conftest import City


class Counter(City):
    def __init__(self, peer, session):
        super().__init__(peer, session, None)
        self.peer = peer

    @property
    def directory(self):
        return self.peer.node.directory

    def put(self, name, **settings):
        return self.api("PUT", f"agents/{name}", settings)

    def get(self, name):
        return self.api("GET", f"agents/{name}")

    async def names(self):
        return [it["name"] for it in (await self.api("GET", "agents"))["agents"]]

    async def find(self, query):
        return sorted(it["name"] for it in (await self.api("GET", f"search?{query}"))["results"])

    async def changes(self, query=""):
        return [(it["kind"], it["name"]) for it in (await self.api("GET", f"changes?{query}"))["changes"]]

    def finds(self, query, *names):
        return becomes(lambda: self.find(query), list(names))


async def becomes(look, wanted):
    async def has():
        return await look() == wanted

    await until(has)


async def counters(nodes, count, *replicas, **how):
    """The first leads."""
    return [Counter(it, nodes.session) for it in await nodes.start(count, *replicas, **how)]
