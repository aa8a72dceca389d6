"""The did:wba identities that Sova holds itself. Their keys come from its secret, so nothing is stored."""

import hashlib
import secrets
from base64 import b64encode
from urllib.parse import quote

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from joserfc import jwk
from yarl import URL

from sova.model.json import Object
from sova.security.did import BadDid, as_multibase, location, with_proof
from sova.security.vault import Vault

LIFETIME = 60
"""Seconds for which a request's signature holds."""
_CONTEXT = [
    "https://www.w3.org/ns/did/v1",
    "https://w3id.org/security/data-integrity/v2",
    "https://w3id.org/security/multikey/v1",
    "https://w3id.org/security/suites/x25519-2019/v1",
]


class OwnDid:
    def __init__(self, vault: Vault, home: str, services: dict[str, str]) -> None:
        """Its document belongs beneath the URL `home`, and lists the `services` by type. Raises BadDid."""
        url = URL(home)
        if url.scheme != "https":
            raise BadDid("a did:wba is resolved over https")
        self.signing_key = Ed25519PrivateKey.from_private_bytes(vault.key_for(f"did signing {home}"))
        self.agreement_key = X25519PrivateKey.from_private_bytes(vault.key_for(f"did agreement {home}"))
        self.fingerprint = f"e1_{jwk.OKPKey.import_key(self.signing_key.public_key()).thumbprint()}"
        names = (url.host_port_subcomponent or "", *filter(None, url.parts[1:]), self.fingerprint)
        self.id = ":".join(("did:wba", *(quote(it, safe="") for it in names)))
        self.signing_id, self.agreement_id = f"{self.id}#signing", f"{self.id}#agreement"
        self._services = services
        location(self.id)

    def document(self, *, now: float) -> Object:
        signing, agreement = (it.public_key().public_bytes_raw() for it in (self.signing_key, self.agreement_key))
        methods = (
            (self.signing_id, "Multikey", b"\xed\x01" + signing),
            (self.agreement_id, "X25519KeyAgreementKey2019", agreement),  # ANP's SDK takes no prefix on this one.
        )
        unsigned = {
            "@context": _CONTEXT,
            "id": self.id,
            "verificationMethod": [
                {"id": name, "type": kind, "controller": self.id, "publicKeyMultibase": as_multibase(key)}
                for name, kind, key in methods
            ],
            "authentication": [self.signing_id],
            "assertionMethod": [self.signing_id],
            "keyAgreement": [self.agreement_id],
            "service": [
                {"id": f"{self.id}#{kind}", "type": kind, "serviceEndpoint": url}
                for kind, url in self._services.items()
            ],
        }
        return self.signed(unsigned, now=now)

    def signed(self, document: Object, *, now: float) -> Object:
        return with_proof(document, self.signing_key, self.signing_id, now=now)

    def signature(self, method: str, url: URL, body: bytes, *, now: float, nonce: str = "") -> dict[str, str]:
        """The headers of RFC 9421. ANP's verifier insists on this order of parameters, which the library lacks."""
        authority = url.host_port_subcomponent
        target = f"{url.scheme}://{authority}{url.raw_path_qs}"
        headers = {"Content-Digest": f"sha-256=:{b64encode(hashlib.sha256(body).digest()).decode()}:"} if body else {}
        covered = {"@method": method, "@target-uri": target, "@authority": authority}
        covered |= {name.lower(): it for name, it in headers.items()}
        names, created = " ".join(f'"{it}"' for it in covered), int(now)
        given = (
            f"({names});created={created};expires={created + LIFETIME};"
            f'nonce="{nonce or secrets.token_hex(16)}";keyid="{self.signing_id}"'
        )
        base = "\n".join(f'"{name}": {it}' for name, it in (*covered.items(), ("@signature-params", given)))
        signature = b64encode(self.signing_key.sign(base.encode())).decode()
        return headers | {"Signature-Input": f"sig1={given}", "Signature": f"sig1=:{signature}:"}
