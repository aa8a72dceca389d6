"""Client certificates that hold a SPIFFE or WIMSE id.

The handshake has shown only that one of the listener's authorities signed it. Here the chain is checked again, against
the authority of the id's own trust domain alone.
"""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

from cryptography import x509
from cryptography.x509 import verification

from sova.model.call import Caller
from sova.model.errors import Unauthenticated
from sova.net.tls import Renewals
from sova.security.callers import WORKLOAD
from sova.security.identity import names
from sova.security.identity.names import Names
from sova.security.identity.shown import Shown, remember

E = TypeVar("E", bound=x509.ExtensionType)

MAX_ID = 2048
_AUTHORITY = verification.ExtensionPolicy.webpki_defaults_ca()
_LEAF = verification.ExtensionPolicy.permit_all()
"""The handshake and `_workload` judge its extensions."""


class _Verdict(NamedTuple):
    caller: Caller | None
    expires_at: float
    tls: object
    """The listener's files, at the time."""


class Workloads:
    def __init__(self, renewals: Renewals, known: Names, clock: Callable[[], float]) -> None:
        self._renewals, self._names, self._clock = renewals, known, clock
        self._verdicts: dict[bytes, _Verdict] = {}

    def caller(self, shown: Shown) -> Caller | None:
        """None unless the connection's certificate claims to be a workload's."""
        if not (certificate := shown.certificate()):
            return None
        verdict = self._verdicts.get(certificate)
        if verdict is None or verdict.tls is not self._renewals.current():
            try:
                verdict = remember(self._verdicts, certificate, self._verify(certificate, shown.chain()))
            except (ValueError, x509.DuplicateExtension, x509.InvalidVersion, x509.UnsupportedGeneralNameType):
                raise Unauthenticated("that certificate is malformed") from None
        if verdict.caller and self._clock() > verdict.expires_at:  # A connection may outlast it.
            raise Unauthenticated("that certificate has expired; connect again with a new one")
        return verdict.caller

    def _verify(self, certificate: bytes, chain: Sequence[bytes]) -> _Verdict:
        leaf, tls = x509.load_der_x509_certificate(certificate), self._renewals.current()
        if (workload := _workload(leaf)) is None:
            return _Verdict(None, 0, tls)
        if (authority := tls.trust_domains.get(workload.split("/")[2])) is None:
            raise Unauthenticated("that certificate's trust domain is not in `tls.trust_domains`")
        policy = (
            verification.PolicyBuilder()
            .store(verification.Store(x509.load_pem_x509_certificates(authority.content)))
            .time(datetime.fromtimestamp(self._clock(), UTC))
            .extension_policies(ca_policy=_AUTHORITY, ee_policy=_LEAF)
        )
        others = [it for pem in chain for it in x509.load_pem_x509_certificates(pem)]
        try:
            path = policy.build_client_verifier().verify(leaf, others).chain
        except verification.VerificationError:
            raise Unauthenticated("that certificate is not vouched for by its own trust domain's authority") from None
        expires_at = min(it.not_valid_after_utc for it in path).timestamp()
        return _Verdict(self._names.named(names.of_workload(workload)), expires_at, tls)


def _workload(leaf: x509.Certificate) -> str | None:
    """By the rules for an X.509-SVID."""
    alternatives = _extension(leaf, x509.SubjectAlternativeName)
    uris = alternatives.get_values_for_type(x509.UniformResourceIdentifier) if alternatives else []
    if not any(it.startswith(("spiffe:", "wimse:")) for it in uris):
        return None
    if len(uris) > 1 or len(uris[0]) > MAX_ID or not WORKLOAD.fullmatch(uris[0]):
        raise Unauthenticated("a workload's certificate must hold exactly one URI, a well-formed id with a path")
    constraints, usage = _extension(leaf, x509.BasicConstraints), _extension(leaf, x509.KeyUsage)
    if (
        (constraints and constraints.ca)
        or not (usage and usage.digital_signature)
        or usage.key_cert_sign
        or usage.crl_sign
    ):
        raise Unauthenticated("a workload's certificate must be for digital signatures, and not an authority's")
    return uris[0]


def _extension(certificate: x509.Certificate, kind: type[E]) -> E | None:
    return next((it.value for it in certificate.extensions if isinstance(it.value, kind)), None)
