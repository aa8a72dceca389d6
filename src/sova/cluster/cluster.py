"""The primitives and their guarantees, as a node that is alone keeps them: with no store, timer or task."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from sova.model.errors import StoreUnavailable, Unasked
from sova.model.ids import new_id

Job = Callable[[], Awaitable[object]]
Handler = Callable[[bytes], Awaitable[bytes]]

ASK_PATIENCE = 30.0


@dataclass(frozen=True, slots=True)
class Timing:
    """In seconds."""

    tick: float = 0.5
    """Between renewals. Poll at this pace for whatever a lost signal would have told."""
    lease: float = 6.0
    """A node that has not renewed for this long is taken for dead."""

    @property
    def acting(self) -> float:
        """For which a renewal lets a node act. The rest of the lease is the margin."""
        return self.lease * 2 / 3


class Cluster:
    """Register callbacks while the node starts. None runs for another node's doing before `start` or after `stop`.

    A `Job` never overlaps itself: causes that come while it runs make it run once more. One that raises is run
    again a tick later.
    """

    shared = False
    """Whether other nodes can exist. For not starting a poll or a write that only they would need."""

    def __init__(self, timing: Timing | None = None) -> None:
        self.timing = timing or Timing()
        self.id = new_id()
        """Read it at each use: a node that was taken for dead joins anew with another, and an id never returns."""
        self.nodes = frozenset([self.id])
        """The live nodes as of the last tick, this one included. `store.nodes.gone` is the exact test, in SQL."""
        self.serving = self.nodes
        """Those of them that are not draining."""
        self._listeners: dict[str, list[Callable[[str], object]]] = {}
        self._handlers: dict[str, Handler] = {}
        self._holders: dict[str, str] = {}
        self._duty_watchers: list[Callable[[str], object]] = []

    # Membership

    @property
    def ready(self) -> bool:
        """Whether this node may act. It turns false before any other can take this one for dead. No I/O.

        A process may be paused just after looking, so a write that must not come late needs a fence in its SQL too.
        """
        return True

    def require(self) -> None:
        """Refuses new work unless `ready`."""
        if not self.ready:
            raise StoreUnavailable("this node has lost touch with the store, and takes no new work; try again")

    async def until_ready(self) -> None:
        """The node may have another `id` by then."""

    def on_members(self, job: Job) -> None:
        """Runs it after `nodes` or `serving` has changed, and whenever this node is `ready` again."""

    def on_expelled(self, job: Job) -> None:
        """Runs it when this node finds that it was taken for dead, to drop what it held under the old `id`.

        Its duties are gone by then, and others may have its tasks. It joins anew once these jobs have returned, or
        after a lease's time, so they must not wait for `ready`. They are not run again if they raise.
        """

    # Signals

    def listen(self, channel: str, wake: Callable[[str], object]) -> None:
        """`wake` is given the key, on the event loop, and must not block."""
        self._listeners.setdefault(channel, []).append(wake)

    def signal(self, channel: str, key: str = "") -> None:
        """Wakes the channel's listeners: this node's before it returns, and the others' within milliseconds.

        Signal after the commit. Those to other nodes are batched, merged when equal, and may be lost, so a listener
        also polls. Nothing is sent while this node is alone. A key is a short name, never a payload.
        """
        for wake in self._listeners.get(channel, ()):
            wake(key)

    # Shared state

    def share(self, name: str, reload: Job) -> None:
        """Runs `reload` within about a tick of another node's `changed(name)`, even if no notification arrives.

        It also runs when a node has died, which may have been between its write and its `changed`. No change since
        this node joined is missed, whether the first load comes before this call or after it.
        """

    async def changed(self, name: str) -> None:
        """Call it after the commit. It returns once the new version is stored, and this node does not reload.

        It never raises: while the store is away it returns early, and the version is stored when it is back.
        """

    @asynccontextmanager
    async def changing(self, name: str) -> AsyncIterator[None]:
        """Round a write that must reach all nodes, such as a revocation. It ends with `changed`.

        A write that raises may have been made all the same, so then this node reloads too.
        """
        try:
            yield
        except BaseException:
            self._doubt(name)
            raise
        finally:
            await self.changed(name)

    def _doubt(self, name: str) -> None: ...

    async def catch_up(self, name: str) -> None:
        """Returns once this node has reloaded for every `changed(name)` that had returned, on any node, before.

        It is for a miss, such as a key that another node may have issued a moment ago. Callers share one round
        trip, at most 50 a second, so strangers may cause it. It returns early while the store is away. Do not
        call it from the reload, or while holding a lock that the reload takes.
        """

    # Duties

    def holder(self, duty: str) -> str | None:
        """The live node that has it, as of the last tick or this node's own last word on it. No I/O."""
        return self._holders.get(duty)

    def holds(self, duty: str) -> bool:
        """True on at most one node at a time, but for the tick that it takes to learn of a `seize`. No I/O."""
        return self._holders.get(duty) == self.id and self.ready

    async def find_holder(self, duty: str) -> str | None:
        """As `holder`, but asks the store."""
        return self.holder(duty)

    async def take(self, duty: str, *, patience: float = 0.0) -> bool:
        """Takes it if it is free within `patience`, and says whether this node has it now. If not, see `holder`.

        It is kept until it is given up or seized, or this node goes. There is no round trip if it is held here
        already, so a periodic job runs once per cluster by starting with `if await cluster.take(...)`.
        Raises StoreUnavailable unless `ready`.
        """
        await self.seize(duty)
        return True

    async def seize(self, duty: str) -> None:
        """Takes it from whoever has it, who is told through `on_duty`."""
        self._set_holder(duty, self.id)

    async def give_up(self, duty: str) -> None:
        """Does nothing unless this node has it. It never raises: with the store away, it is done later."""
        self._set_holder(duty, None)

    def on_duty(self, tell: Callable[[str], object]) -> None:
        """`tell` is given the name of each duty whose `holder` has changed, by any node's doing. It must not block."""
        self._duty_watchers.append(tell)

    async def lead(self, duty: str, work: Job) -> None:
        """Runs `work` on one node at a time. Every node spawns this, and it returns when `work` does so here.

        The work is cancelled when this node loses the duty, turns unready or drains, and starts afresh on whichever
        node has the duty next. Cancelling this gives the duty up. On SQLite there is no next node, so the work
        goes on through a drain.
        """
        await work()

    def _set_holder(self, duty: str, node: str | None) -> None:
        if self._holders.get(duty) == node:
            return
        if node is None:
            del self._holders[duty]
        else:
            self._holders[duty] = node
        self._tell_of_duty(duty)

    def _tell_of_duty(self, duty: str) -> None:
        for tell in self._duty_watchers:
            tell(duty)

    # Asks

    def answer(self, subject: str, handler: Handler) -> None:
        """Each ask runs in a task of its own, which goes on if the asker gives up."""
        self._handlers[subject] = handler

    async def ask(self, node: str, subject: str, body: bytes, *, patience: float = ASK_PATIENCE) -> bytes:
        """Has that node run its handler, at most once, and returns its answer or raises its SovaError.

        Raises Unasked if the handler has not run and never will, as when the node is gone: look again for whom
        to ask. Raises Unanswered if it may have run. A node that asks itself just calls the handler.
        The body and the answer lie in the store for a moment as they are, so seal any credential in them.
        """
        if node != self.id:
            raise Unasked("the node that had this has gone; try again")
        return await self._handlers[subject](body)

    # For whoever runs the node

    async def join(self) -> None:
        """After it, everything above may be called."""

    async def describe(self, about: str) -> None:
        """Keeps the text in this node's row, for `Census`."""

    def start(self) -> None:
        """Lets the callbacks run."""

    async def resign(self) -> None:
        """The node is draining: it leaves `serving` and hands over what it leads. It still answers asks."""

    async def linger(self, seconds: float) -> None:
        """After `resign`: waits that long, but only while some other node is serving."""

    async def stop(self) -> None:
        """Ends the callbacks. The lease is still renewed."""

    async def leave(self) -> None:
        """Frees at once all that this node holds."""
