"""Where a discovered agent was seen, and what was proved on the way."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

Proof: TypeAlias = Literal["tls", "dnssec", "dane", "digest", "signed-record", "endpoint-proof"]


class Sighted(Struct, frozen=True, omit_defaults=True, gc=False):
    where: str
    mechanisms: Sequence[str] = ()
    proofs: Sequence[str] = ()


class Provenance(Struct, omit_defaults=True, gc=False):
    source: str = ""
    """Empty for an agent that `sova discover` added."""
    accepted: bool = False
    """By that source's own settings."""
    proofs: Sequence[str] = ()
    """Of the sighting whose description is used, and of no other."""
    domain: str = ""
    """The host that gave that description, if it is the endpoint's own or a domain above that."""
    seen: Sequence[Sighted] = ()
    """That sighting first."""

    def is_from(self, domains: Sequence[str]) -> bool:
        """A domain's word counts only if nobody on the way could have forged it."""
        is_proved = "tls" in self.proofs or "dnssec" in self.proofs
        return is_proved and any(f".{self.domain}".endswith(f".{it.lower().strip('.')}") for it in domains)
