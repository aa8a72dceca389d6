"""Mutual TLS, with certificates from `sova certs` and curl as the client."""

import asyncio
import base64
import hashlib
import shlex
import shutil
import ssl
from datetime import UTC, datetime, timedelta
from pathlib import Path

import grpc
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from ruamel.yaml import YAML
from typer.testing import CliRunner

from sova.cli import app
from sova.net import tls
from sova.sdk.location import Location
from tests.calls.harness import KEYS
from tests.identity.desk import bearer, trusting
from tests.peers.oidc import new_key
from tests.peers.processes import require

REFUSED = '401 Bearer realm="sova"'
PEM = serialization.Encoding.PEM


class Certs:
    def __init__(self, folder, *options):
        self.folder, self._options = folder, options
        self.renew()

    def renew(self):
        result = CliRunner().invoke(app, ["certs", "--out", str(self.folder), *self._options], catch_exceptions=False)
        self.config, self.curl = YAML(typ="safe").load(result.stdout), result.stderr.partition("Then try: ")[2]

    def read(self, name):
        return (self.folder / name).read_bytes()

    def context(self, name=None):
        context = ssl.create_default_context(cafile=self.folder / "ca.pem")
        if name:
            context.load_cert_chain(self.folder / f"{name}.pem", self.folder / f"{name}.key")
        return context

    def credentials(self, name):
        return grpc.ssl_channel_credentials(*map(self.read, ("ca.pem", f"{name}.key", f"{name}.pem")))

    def sign(self, name, *uris, by="ca", ca=False):
        """Makes one that the command would not. Its file holds its chain too."""
        key, now = new_key(), datetime.now(UTC)
        signer = serialization.load_pem_private_key(self.read(f"{by}.key"), None)
        issuer = x509.load_pem_x509_certificate(self.read(f"{by}.pem")).subject
        subject = x509.Name.from_rfc4514_string(f"CN={name}")
        certificate = (
            x509.CertificateBuilder(issuer, subject, key.public_key(), 7, now - timedelta(1), now + timedelta(1))
            .add_extension(x509.BasicConstraints(ca, None), True)
            .add_extension(x509.KeyUsage(True, *[False] * 4, ca, False, False, False), True)
            .add_extension(x509.SubjectAlternativeName(list(map(x509.UniformResourceIdentifier, uris))), False)
            .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
            .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
            .sign(signer, hashes.SHA256())
        )
        (self.folder / f"{name}.pem").write_bytes(certificate.public_bytes(PEM) + self.read(f"{by}.pem"))
        private = key.private_bytes(PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
        (self.folder / f"{name}.key").write_bytes(private)
        return name


@pytest.fixture
def certs(tmp_path):
    return Certs(tmp_path / "my certs", "--client", "alice", "--client", "bob")


async def test_the_printed_lines_and_curl_command_work(desk, certs):
    await desk.serve(**certs.config)
    require(Path(shutil.which("curl") or "curl"), "install curl")
    command = shlex.split(certs.curl.replace("https://127.0.0.1:8700", desk.sova.url))
    curl = await asyncio.create_subprocess_exec(*command, "--noproxy", "*", "-sf", stdout=asyncio.subprocess.PIPE)
    assert b'"name":"agent"' in (await curl.communicate())[0]
    assert {it.stat().st_mode & 0o777 for it in certs.folder.glob("*.key")} == {0o600}

    told = await desk.call(ssl=certs.context("alice"))
    assert (told["name"], told["kind"]) == ("alice", "agent")
    assert [await desk.over_grpc(credentials=certs.credentials(it)) for it in ("alice", "bob")] == [1, 0]
    assert await desk.knock(ssl=certs.context()) == REFUSED
    assert await desk.knock(desk.admin, ssl=certs.context()) == 200
    assert (await desk.knock(bearer("mistyped"), ssl=certs.context("alice"))).startswith("401")


async def test_an_authority_vouches_only_for_well_formed_ids_of_its_own_domain(desk, certs, tmp_path):
    other = Certs(tmp_path / "other", "--domain", "other.test")
    certs.config["tls"]["trust_domains"] |= other.config["tls"]["trust_domains"]
    callers = {"prod": {"workload": "spiffe://sova.internal/prod/*"}, "w": {"workload": "wimse://sova.internal/w"}}
    await desk.serve(tls=certs.config["tls"], callers=callers)
    for suffix in ("pem", "key"):
        shutil.copy(other.folder / f"ca.{suffix}", certs.folder / f"other.{suffix}")
    prod = "spiffe://sova.internal/prod/a"
    middle = certs.sign("middle", "spiffe://sova.internal", ca=True)
    for name, expected in [
        (certs.sign("good", prod), 200),
        (certs.sign("beneath", prod, by=middle), 200),
        (certs.sign("wimse", "wimse://sova.internal/w"), 200),
        (certs.sign("alike", "spiffe://sova.internal/production"), 404),
        (certs.sign("foreign", "spiffe://other.test/prod/a", by="other"), 404),
        (certs.sign("forged", prod, by="other"), REFUSED),
        (certs.sign("unknown", "spiffe://third.test/prod/a"), REFUSED),
        (certs.sign("twice", prod, "spiffe://sova.internal/b"), REFUSED),
        (certs.sign("dots", "spiffe://sova.internal/prod/../b"), REFUSED),
        (certs.sign("authority", prod, ca=True), REFUSED),
    ]:
        assert await desk.knock(ssl=certs.context(name)) == expected, name
    assert len(await desk.refusals()) == 5
    assert await desk.over_grpc(credentials=certs.credentials("forged")) == "UNAUTHENTICATED"
    assert await desk.over_grpc(credentials=certs.credentials(certs.sign("another", prod, by=middle))) == 0


async def test_a_connection_does_not_outlast_its_certificate(desk, certs):
    await desk.serve(**certs.config)
    alice = certs.context("alice")
    assert await desk.knock(ssl=alice) == 200
    desk.skip(86401)
    assert await desk.knock(ssl=alice) == REFUSED
    assert "expired" in (await desk.refusals())[-1]


async def test_client_ca_still_asks_for_a_key_as_well(desk, certs):
    listener = {**certs.config["tls"], "trust_domains": {}, "client_ca": str(certs.folder / "ca.pem")}
    await desk.serve(tls=listener, callers={"alice": {"key": KEYS["alice"]}})
    assert await desk.knock(ssl=certs.context("alice")) == REFUSED
    assert await desk.knock(bearer(KEYS["alice"]), ssl=certs.context("alice")) == 200


async def test_a_token_may_be_bound_to_a_certificate(desk, certs, issuer):
    callers = {"carol": {"issuer": "corp", "subject": "carol"}}
    await desk.serve(tls=certs.config["tls"], identity=trusting(issuer, bound=True), callers=callers)
    digest = hashlib.sha256(ssl.PEM_cert_to_DER_cert(certs.read("alice.pem").decode())).digest()
    token = bearer(issuer.token(cnf={"x5t#S256": base64.urlsafe_b64encode(digest).decode().rstrip("=")}))
    answers = [str(await desk.knock(token, ssl=certs.context(it)))[:3] for it in ("alice", "bob", None)]
    assert answers == ["200", "401", "401"]
    over_grpc = [await desk.over_grpc(token, certs.credentials(it)) for it in ("alice", "bob")]
    assert over_grpc == [0, "UNAUTHENTICATED"]


async def test_renewed_files_are_followed_and_broken_ones_are_not(desk, certs, monkeypatch):
    monkeypatch.setattr(tls, "RENEWAL_CHECK", 0)
    await desk.serve(**certs.config)
    earlier = certs.context("alice")
    await desk.call(ssl=earlier)
    certs.renew()
    assert await desk.over_grpc(credentials=certs.credentials("alice")) == 1

    shutil.rmtree(certs.folder)
    certs.renew()  # With a new authority.
    assert await desk.knock(ssl=earlier) == REFUSED  # On the connection that is still open.
    assert await desk.knock(ssl=certs.context("alice")) == 200
    assert await desk.over_grpc(credentials=certs.credentials("alice")) == 1
    local = Location(data=desk.sova.home.path).locate()
    assert await desk.knock(bearer(local.key), ssl=local.tls.context()) == 200

    (certs.folder / "server.key").write_text("half written")
    assert await desk.knock(ssl=certs.context("alice")) == 200
