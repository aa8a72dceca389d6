"""Several nodes in the test's own process, on one database, each with its own data folder and its own wire to it."""

import asyncio
import time

import psycopg

from sova.cluster import Timing
from sova.node import Node
from tests.calls.harness import Caller, Gateway, until
from tests.cluster.wire import Wire

TIMING = Timing(tick=0.05, lease=1.8)


class Peer(Gateway):
    def __init__(self, nodes, folder):
        super().__init__(folder)
        self._nodes, self.wire = nodes, Wire(nodes.postgres.port)
        self.location = nodes.location.replace(f":{nodes.postgres.port}/", f":{self.wire.port}/")
        self.alice, self.bob = (Caller(self, nodes.session, name, nodes.seen) for name in ("alice", "bob"))

    @property
    def cluster(self):
        return self.node.cluster

    async def serve(self, *replicas, config=None, **settings):
        """Starts, or reloads. With no replicas there is no agent "agent"."""
        own = {"store": self.location, "drain_notice": "1ms"}
        await super().serve(*replicas, config=own | (config or {}), **settings)

    async def start(self):
        self.mend()
        self.node = await Node(self._config, self.home, resolver=self.resolver, timing=self._nodes.timing).__aenter__()

    async def drain(self):
        """Stops as on SIGTERM."""
        await self.node.drain()
        await self.stop()

    async def crash(self, *, noticed=True):
        """Stops with no word to the store. Unless `noticed`, the others wait for its lease to run out."""
        node = self.cluster.id
        self.cut()
        await self.stop()
        if noticed:
            self._nodes.expel(node)

    def freeze(self):
        """Its lease is not renewed and it hears no notification. Its other connections work, as a zombie's would."""
        self.wire.hold(only_lease=True)

    def lapse(self):
        """As `freeze`, and spares a test the wait until it is unready."""
        self.freeze()
        self.turn_unready()

    def turn_unready(self):
        """After `freeze` or `cut`, spares a test the wait for that."""
        time.sleep(0.02)  # For a renewal whose answer has passed the wire.
        self.cluster._lease.good_until = 0.0

    def cut(self, *, silently=False):
        """Its connections to the database break or, `silently`, stop carrying anything."""
        self.wire.hold() if silently else self.wire.cut()

    def mend(self):
        self.wire.mend()

    thaw = mend

    def expel(self):
        """Has it taken for dead now, to spare a test the wait."""
        self._nodes.expel(self.cluster.id)


class Nodes:
    def __init__(self, postgres, location, folder, session, seen):
        self.postgres, self.session, self.seen = postgres, session, seen
        self.location, self.timing = location, TIMING
        self.all, self._folder, self._connections = [], folder, {}

    def new(self):
        """A node that starts at its `serve`."""
        self.all.append(Peer(self, self._folder / f"node-{len(self.all)}"))
        return self.all[-1]

    async def start(self, count, *replicas, config=None, **settings):
        """More nodes, each as `Gateway.serve` would start it."""
        peers = [self.new() for _ in range(count)]
        for peer in peers:
            await peer.serve(*replicas, config=config, **settings)
        await self.settled()
        return peers

    async def settled(self):
        """Waits until the running nodes are ready, and each knows of just the others."""
        running = [it.cluster for it in self.all if it.node]
        await until(lambda: all(it.ready and it.nodes == {other.id for other in running} for it in running))

    def sql(self, statement, *values):
        """Tests poll with it, and a new connection is a new process of the server's."""
        if self.location not in self._connections:
            self._connections[self.location] = psycopg.connect(self.location, autocommit=True, prepare_threshold=None)
        cursor = self._connections[self.location].execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None

    def expel(self, node):
        self.sql("DELETE FROM nodes WHERE id = %s", node)

    async def close(self):
        for peer in self.all:
            peer.mend()
        await asyncio.gather(*(peer.stop() for peer in self.all))  # Or each would take over from the one before.
        for peer in self.all:
            peer.wire.close()
        for connection in self._connections.values():
            connection.close()
