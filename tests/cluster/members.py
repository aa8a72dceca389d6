"""Members with no node round them, for testing the primitives with leases of a fraction of a second."""

from sova.cluster import Timing, cluster_on
from sova.store.database import Database
from tests.calls.harness import until
from tests.cluster.wire import Wire

STEADY = Timing(tick=0.05, lease=6)
BRIEF = Timing(tick=0.03, lease=0.6)
DEAF = Timing(tick=60, lease=600)
"""It would not poll before the test ends."""


class Members:
    def __init__(self, nodes):
        self._nodes, self.all, self.sql = nodes, [], nodes.sql

    async def join(self, timing=STEADY, location=None):
        wire = Wire(self._nodes.postgres.port)
        database = Database(location or self._nodes.location.replace(f":{wire.target}/", f":{wire.port}/"))
        member = cluster_on(database, timing)
        member.wire, member.database = wire, database
        self.all.append(member)
        await member.join()
        member.start()
        return member

    async def several(self, count, timing=STEADY):
        joined = [await self.join(timing) for _ in range(count)]
        await until(lambda: all(len(it.nodes) == len(self.all) for it in self.all))
        return joined

    async def leave(self, member):
        self.all.remove(member)
        await member.stop()
        await member.leave()
        await member.database.close()
        member.wire.close()

    async def crash(self, member):
        member.wire.cut()
        await self.leave(member)
        self._nodes.expel(member.id)

    async def close(self):
        for member in list(self.all):
            member.wire.mend()
            await self.leave(member)


class Count:
    """A job that counts its runs."""

    def __init__(self):
        self.runs = 0

    async def __call__(self):
        self.runs += 1
