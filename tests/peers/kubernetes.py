"""The part of the Kubernetes API that sizes one Deployment. It checks each request against the API reference, and
behaves as kube-apiserver 1.34 was seen to: a zero is left out, and a stale version is a conflict."""

import datetime
import ipaddress
import ssl

from aiohttp import web
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PATH = "/apis/apps/v1/namespaces/agents/deployments/triage"


def write_certificate(file):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string("CN=kubernetes"), datetime.timedelta(1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    certificate, pem = builder.add_extension(names, False).sign(key, hashes.SHA256()), serialization.Encoding.PEM
    secret = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    file.write_bytes(certificate.public_bytes(pem) + secret)


class ApiServer:
    def __init__(self, folder):
        self.shown = self.former_token = None
        self.size, self.token, self.status = 0, "first-token", None
        self.capacity = 100  # The pods that can become ready.
        self.conflicts = 0  # How often another writer gets in between a read and a write.
        self.sizes, self.faults = [], []
        self.ca = folder / "ca.crt"
        self._version = 1

    async def start(self):
        app = web.Application(middlewares=[self._guard])
        app.router.add_get(PATH, self._deployment)
        app.router.add_get(f"{PATH}/scale", self._scale)
        app.router.add_put(f"{PATH}/scale", self._replace)
        write_certificate(self.ca)
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(self.ca)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=context).start()
        self.port = self._runner.addresses[0][1]
        place = {"deployment": "triage", "namespace": "agents", "server": f"https://127.0.0.1:{self.port}"}
        self.settings = place | {"token": self.token, "tls": {"ca": str(self.ca)}}
        return self

    async def close(self):
        await self._runner.cleanup()

    @web.middleware
    async def _guard(self, request, handler):
        self.shown = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if self.shown not in (self.token, self.former_token):
            return _failure(401)
        try:
            return _failure(self.status) if self.status else await handler(request)
        except AssertionError as fault:
            self.faults.append(fault)
            return _failure(400)

    def _metadata(self):
        return {"name": "triage", "namespace": "agents", "resourceVersion": str(self._version)}

    async def _deployment(self, request):
        status = _without_zeros(replicas=self.size, readyReplicas=min(self.size, self.capacity))
        body = {"metadata": self._metadata() | {"generation": self._version}, "spec": {"replicas": self.size}}
        body["status"] = status | {"observedGeneration": self._version}
        return web.json_response({"apiVersion": "apps/v1", "kind": "Deployment", **body})

    async def _scale(self, request):
        body = {"metadata": self._metadata(), "spec": _without_zeros(replicas=self.size)}
        body["status"] = {"replicas": self.size, "selector": "app=triage"}
        return web.json_response({"apiVersion": "autoscaling/v1", "kind": "Scale", **body})

    async def _replace(self, request):
        assert request.content_type == "application/json"
        assert set(request.query) <= {"dryRun", "fieldManager", "fieldValidation", "pretty"}
        body = await request.json()
        assert set(body) <= {"apiVersion", "kind", "metadata", "spec", "status"}
        assert (body.get("apiVersion"), body.get("kind")) == ("autoscaling/v1", "Scale")
        assert set(body["metadata"]) == set(self._metadata()), "with no version, a write is unconditional"
        assert set(body["spec"]) <= {"replicas"}
        size = body["spec"].get("replicas", 0)
        assert type(size) is int and size >= 0
        if self.conflicts:
            self.conflicts, self._version = self.conflicts - 1, self._version + 1
        if body["metadata"] != self._metadata():
            return _failure(409)
        self.size, self._version = size, self._version + 1
        self.sizes.append(size)
        return await self._scale(request)


def _without_zeros(**fields):
    return {name: it for name, it in fields.items() if it}


def _failure(code):
    return web.json_response({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code}, status=code)
