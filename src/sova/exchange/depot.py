"""What all couriers share."""

from collections.abc import Callable
from dataclasses import dataclass, field

from sova.directory.agent import Agent
from sova.directory.pool import Seat
from sova.exchange.conversations import Conversations
from sova.exchange.courier import Courier
from sova.exchange.files.files import Files
from sova.exchange.mail.mailroom import Mailroom
from sova.exchange.run import Run
from sova.exchange.warden import Warden
from sova.model.call import Caller, Voucher
from sova.model.task import Turn
from sova.security import attribution
from sova.security.attestation import Attester
from sova.security.attribution import Attribution
from sova.telemetry.metrics import Metrics


@dataclass(slots=True)
class Depot:
    conversations: Conversations
    metrics: Metrics
    retention: float
    retry_window: float
    attester: Attester
    warden: Warden
    mailroom: Mailroom
    files: Files = field(init=False)
    as_now: Callable[[Voucher], Caller | None] | None = None
    """A sender as the gate would see it today."""
    lets_in: Callable[[Voucher], bool] | None = None
    unique_ids: bool = False
    """The node's one caller never reuses an id, and the links in a repeat may differ, so the id alone tells one."""
    title: str = "Sova"
    """What callers know this node as."""

    def attribute(
        self, agent: Agent, who: Voucher | None, task_id: str = "", deadline: float | None = None, role: str = ""
    ) -> None:
        """Whatever this asyncio task sends the agent from now on says who it is for."""
        it = agent.settings
        about = (agent.name, it.replicas, it.may_call, task_id, deadline, role)
        attribution.current.set(None if who is None else Attribution(self.attester, who, *about))

    def send_out(self, run: Run, agent: Agent, turn: Turn, seat: Seat | None = None) -> None:
        """With no seat, the courier takes up a turn that was left waiting, or left by another node."""
        courier = Courier(self, run, agent, turn, seat)
        run.courier = run.runs.background.spawn(courier.carry())
        run.courier.add_done_callback(courier.on_done)  # Even if it is dismissed before it starts.
