"""Asking a name server, and what its answers prove.

Sova does not validate DNSSEC itself. It believes the AD bit of a resolver that nobody can stand in for, and such a
resolver answers SERVFAIL for a bogus record, which is a failure and never taken for absence.
"""

import functools
from typing import Any, NamedTuple

import dns.asyncresolver
import dns.exception
import dns.flags
import dns.name
import dns.resolver

from sova.discovery.dns import records
from sova.discovery.dns.records import Service
from sova.discovery.dns.settings import SERVER_VARIABLE, Finding, NameServer, is_within
from sova.model.errors import Unreachable
from sova.net.address import is_loopback

TIMEOUT = 5.0
MAX_ALIASES = 4
PAYLOAD = 1232
"""Bytes in an answer over UDP, which no link fragments. A longer one is fetched over TCP."""
_RESERVED = ("test", "example", "invalid", "local", "example.com", "example.net", "example.org")
"""By RFC 6761 and 6762. No public zone has agents there, so they are asked only of a server that was named."""
_DOCKER = "127.0.0.11"
"""On loopback, but it only passes on what some other resolver says."""


class Answer(NamedTuple):
    name: str
    """After CNAMEs and aliases."""
    data: list[Any]
    secure: bool

    @property
    def proofs(self) -> frozenset[str]:
        return frozenset({"dnssec"} if self.secure else ())

    def services(self, understood: range) -> list[Service]:
        """The preferred one first."""
        found = (records.service(it, self.name, understood) for it in self.data)
        return sorted(filter(None, found), key=lambda it: (it.priority, it.host, it.port or 0))


class Lookup:
    def __init__(self, options: Finding) -> None:
        self._options = options

    @functools.cached_property
    def _resolver(self) -> dns.asyncresolver.Resolver:
        resolver = dns.asyncresolver.Resolver(configure=not self._options.server)
        if self._options.server:
            server = NameServer.parse(self._options.server)
            resolver.port, resolver.nameservers = server.port, [server.host]
        resolver.use_edns(0, 0, PAYLOAD)
        resolver.set_flags(dns.flags.RD | dns.flags.AD)
        return resolver

    def _believes(self, server: str) -> bool:
        named = self._options.validating
        return is_loopback(server) and server != _DOCKER if named is None else named

    async def ask(self, name: str, kind: str) -> Answer:
        """With no data if there is no such record. Raises Unreachable if that cannot be told."""
        server = self._options.server
        unasked = ("localhost",) if server else ("localhost", *_RESERVED)
        if server == "none" or any(is_within(name, it) for it in unasked):
            return Answer(name, [], False)
        try:
            answer = await self._resolver.resolve(f"{name}.", kind, raise_on_no_answer=False, lifetime=TIMEOUT)
        except (dns.resolver.NXDOMAIN, dns.name.NameTooLong, dns.name.LabelTooLong):
            return Answer(name, [], False)
        except dns.resolver.NoResolverConfiguration:
            raise Unreachable(f"this machine has no name server; give one in {SERVER_VARIABLE}") from None
        except dns.exception.Timeout:
            raise Unreachable(f"the name server did not answer within {TIMEOUT:g} seconds") from None
        except dns.exception.DNSException as error:
            why = "its DNSSEC is bogus, or its servers are down" if "SERVFAIL" in str(error) else "it was refused"
            raise Unreachable(f"the name server has no answer for {name}: {why}") from None
        secure = bool(answer.response.flags & dns.flags.AD) and self._believes(answer.nameserver or "")
        return Answer(answer.canonical_name.to_text(omit_final_dot=True), list(answer.rrset or ()), secure)

    async def bindings(self, name: str, kind: str = "SVCB") -> Answer:
        """Follows aliases. It is secure if each step was."""
        asked, secure = name, True
        for _ in range(MAX_ALIASES + 1):
            answer = await self.ask(name, kind)
            secure = secure and answer.secure
            if (alias := next((it for it in answer.data if not it.priority), None)) is None:
                return answer._replace(secure=secure)
            if alias.target == dns.name.root:
                return Answer(name, [], secure)
            name = alias.target.to_text(omit_final_dot=True)
        raise Unreachable(f"the aliases of {asked} go round in a circle, or number more than {MAX_ALIASES}")
