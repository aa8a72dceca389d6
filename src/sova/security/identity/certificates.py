"""A small certificate authority, kept in a folder, whose clients' certificates are X.509-SVIDs."""

import ipaddress
import tempfile
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from sova.security.callers import WORKLOAD

AUTHORITY_LIFE = 10 * 365 * 86400
BACKDATED = timedelta(minutes=5)
"""For clocks that are behind."""
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_PEM = serialization.Encoding.PEM


class _Pair(NamedTuple):
    certificate: x509.Certificate
    key: ec.EllipticCurvePrivateKey


def issue_all(folder: Path, domain: str, life: float, hosts: Sequence[str], workloads: Mapping[str, str]) -> None:
    """Writes NAME.pem and NAME.key for `server`, each workload and, the first time, `ca`. Raises ValueError."""
    if "/" in domain or not all(map(WORKLOAD.fullmatch, workloads.values())):
        raise ValueError("a domain has lower-case letters, digits and . _ -; a client's name may have capitals too")
    if life > AUTHORITY_LIFE:
        raise ValueError("they cannot outlast their authority; choose a shorter life")
    names = {"server": list(map(_host, dict.fromkeys((*hosts, *_LOOPBACK))))}
    names |= {name: [x509.UniformResourceIdentifier(it)] for name, it in workloads.items()}
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    authority = _authority(folder, domain)
    for name, alternatives in names.items():
        _write(folder, name, _issue(name, alternatives, life, authority))


def _host(text: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(text))
    except ValueError:
        return x509.DNSName(text.encode("idna").decode())


def _authority(folder: Path, domain: str) -> _Pair:
    if not ((folder / "ca.pem").exists() or (folder / "ca.key").exists()):
        own = [x509.UniformResourceIdentifier(f"spiffe://{domain}")]
        _write(folder, "ca", _issue(f"Sova CA for {domain}", own, AUTHORITY_LIFE, None))
    certificate = x509.load_pem_x509_certificate((folder / "ca.pem").read_bytes())
    try:
        key = serialization.load_pem_private_key((folder / "ca.key").read_bytes(), None)
    except TypeError:
        raise ValueError("ca.key is encrypted") from None
    if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != certificate.public_key():
        raise ValueError("ca.key is not the elliptic-curve key of ca.pem; choose another folder")
    return _Pair(certificate, key)


def _issue(name: str, alternatives: Sequence[x509.GeneralName], life: float, authority: _Pair | None) -> _Pair:
    """With no `authority`, it is one itself."""
    key, now, is_ca = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC), authority is None
    subject = x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name[:64])])
    issuer, signer = (authority.certificate.subject, authority.key) if authority else (subject, key)
    unused = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement")
    usage = dict.fromkeys((*unused, "encipher_only", "decipher_only"), False)
    builder = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - BACKDATED)
        .not_valid_after(now + timedelta(seconds=life))
        .add_extension(x509.BasicConstraints(is_ca, None), critical=True)
        .add_extension(x509.KeyUsage(not is_ca, key_cert_sign=is_ca, crl_sign=is_ca, **usage), critical=True)
        .add_extension(x509.SubjectAlternativeName(alternatives), critical=False)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    if not is_ca:
        purposes = [ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]
        builder = builder.add_extension(x509.ExtendedKeyUsage(purposes), critical=False)
    return _Pair(builder.sign(signer, hashes.SHA256()), key)


def _write(folder: Path, name: str, pair: _Pair) -> None:
    """Each file is replaced in one step, and a key is never readable by others."""
    key = pair.key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    for suffix, content, mode in ((".key", key, 0o600), (".pem", pair.certificate.public_bytes(_PEM), 0o644)):
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
            draft.write(content)
        Path(draft.name).chmod(mode)
        Path(draft.name).replace(folder / f"{name}{suffix}")
