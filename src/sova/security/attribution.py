"""For whom an agent is being called. It loads no cryptography, since the Python client asks too."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from sova.model.call import Grant, Voucher
from sova.security.rights import Right

if TYPE_CHECKING:
    from sova.security.attestation import Attester

HEADER = "Sova-Identity"


@dataclass(slots=True)
class Attribution:
    attester: "Attester"
    who: Voucher
    agent: str
    replicas: Sequence[str]
    may_call: Sequence[Right] = ()
    task_id: str = ""
    deadline: float | None = None
    role: str = ""

    def token(self, *, onward: bool = True) -> str:
        """One with which the agent may call onward, if it has that right and is working on a task."""
        if not (onward and self.may_call and self.task_id):
            return self.attester.informing(self.who, self.agent)
        held = self.who.grant or Grant()
        rights = [*held.rights, list(map(str, self.may_call))]
        grant = Grant(
            rights, [*held.chain, self.agent], held.purpose, self.task_id, self.deadline, self.role or held.role
        )
        expires_at = self.attester.clock() + self.attester.settings.ttl
        return self.attester.issue(self.who, self.agent, expires_at=expires_at, sealed=replace(self.who, grant=grant))


current: ContextVar[Attribution | None] = ContextVar("attribution", default=None)
"""Set for the length of a call, so that no protocol has to pass it down."""


def attribution_at(replicas: Sequence[str]) -> Attribution | None:
    """A task that a call starts inherits its context, and may go on to deal with another agent."""
    it = current.get()
    return it if it is not None and it.replicas == replicas else None


def headers_for(replicas: Sequence[str]) -> Mapping[str, str]:
    return {HEADER: it.token()} if (it := attribution_at(replicas)) else {}
