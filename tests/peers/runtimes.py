"""The parts of the Docker Engine API and of the Kubernetes API that list and watch, after their references."""

import asyncio
import json
import ssl

from aiohttp import web

from tests.peers.kubernetes import write_certificate


class _Runtime:
    def __init__(self):
        self.status = None
        """If set, the answer to everything."""
        self.watchers = {}
        self.asked = []

    async def _start(self, routes):
        @web.middleware
        async def guard(request, handler):
            self.asked.append(request)
            return web.json_response({"message": "no"}, status=self.status) if self.status else await handler(request)

        app = web.Application(middlewares=[guard])
        app.add_routes(routes)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()

    async def __aexit__(self, *exception):
        await self._runner.cleanup()

    async def _stream(self, request, wants, first=()):
        queue, response = asyncio.Queue(), web.StreamResponse(headers={"Content-Type": "application/json"})
        self.watchers[queue] = wants
        try:
            await response.prepare(request)
            for event in first:
                queue.put_nowait(event)
            while event := await queue.get():
                line = json.dumps(event).encode() + b"\n"
                await response.write(line[:20])
                await response.write(line[20:])
            request.transport.abort()
            return response
        finally:
            self.watchers.pop(queue, None)

    def tell(self, event):
        for queue, wants in self.watchers.items():
            if wants(event):
                queue.put_nowait(event)

    def cut(self):
        while self.watchers:
            self.watchers.popitem()[0].put_nowait(None)


class Engine(_Runtime):
    def __init__(self, socket):
        super().__init__()
        self.socket, self.target, self.containers = socket, f"docker:{socket}", {}

    async def __aenter__(self):
        await self._start([web.get("/containers/json", self._list), web.get("/events", self._events)])
        await web.UnixSite(self._runner, self.socket).start()
        return self

    def run(self, name, labels, ports=None, networks=None):
        """`ports` has, for each that is exposed, the one at which it is published, or None."""
        listed = [
            {"PrivatePort": inner, "Type": "tcp"} | ({"IP": ip, "PublicPort": outer} if outer else {})
            for inner, outer in (ports or {}).items()
            for ip in (("::", "0.0.0.0") if outer else ("",))
        ]
        networks = {it: {"IPAddress": ip} for it, ip in (networks or {"bridge": "127.0.0.2"}).items()}
        about = {"Id": name.encode().hex().ljust(64, "0"), "Names": [f"/{name}"], "State": "running"}
        self.containers[name] = about | {"Labels": labels, "Ports": listed, "NetworkSettings": {"Networks": networks}}
        self.happen(name, "start")

    def happen(self, name, action):
        container = self.containers[name]
        container["State"] = {"die": "exited", "pause": "paused"}.get(action, "running")
        actor = {"ID": container["Id"], "Attributes": container["Labels"] | {"name": name}}
        self.tell({"Type": "container", "Action": action, "Actor": actor, "time": 1})

    async def _list(self, request):
        filters = json.loads(request.query["filters"])
        assert set(filters) == {"status"}
        return web.json_response([it for it in self.containers.values() if it["State"] in filters["status"]])

    async def _events(self, request):
        filters = json.loads(request.query["filters"])
        assert set(filters) == {"type", "event"}
        return await self._stream(
            request, lambda it: it["Type"] in filters["type"] and it["Action"] in filters["event"]
        )


def pod(name, labels, annotations=None, *, ports=(), ip="127.0.0.1", ready=True, namespace="agents"):
    container = {"name": "agent", "image": "agent", "ports": [{"containerPort": it, "protocol": "TCP"} for it in ports]}
    status = {"phase": "Running", "podIP": ip, "conditions": [{"type": "Ready", "status": str(ready)}]}
    metadata = {"name": name, "namespace": namespace, "labels": labels, "annotations": annotations or {}}
    return {"kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}, "status": status}


def service(name, labels, annotations=None, *, ports, ip):
    """`ports` has the target of each."""
    listed = [{"name": f"p{it}", "port": it, "targetPort": to, "protocol": "TCP"} for it, to in ports.items()]
    metadata = {"name": name, "namespace": "agents", "labels": labels, "annotations": annotations or {}}
    return {"kind": "Service", "metadata": metadata, "spec": {"clusterIP": ip, "ports": listed}}


class Cluster(_Runtime):
    def __init__(self, folder):
        super().__init__()
        self._ca, self.token, self.objects = folder / "ca.crt", "a-token", {}

    async def __aenter__(self):
        await self._start([web.get(f"/api/v1{it}/{{kind}}", self._list) for it in ("", "/namespaces/{namespace}")])
        write_certificate(self._ca)
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        context.load_cert_chain(self._ca)
        await web.TCPSite(self._runner, "127.0.0.1", 0, ssl_context=context).start()
        server = f"https://127.0.0.1:{self._runner.addresses[0][1]}"
        self.options = {"server": server, "token": self.token, "tls": {"ca": str(self._ca)}}
        return self

    def apply(self, it):
        known, self.objects[it["metadata"]["name"]] = it["metadata"]["name"] in self.objects, it
        self.tell({"type": "MODIFIED" if known else "ADDED", "object": it})

    def delete(self, name):
        self.tell({"type": "DELETED", "object": self.objects.pop(name)})

    async def _list(self, request):
        if request.headers.get("Authorization") != f"Bearer {self.token}":
            return web.json_response({"kind": "Status", "code": 401}, status=401)
        assert set(request.query) <= {"labelSelector", "limit", "continue", "watch"}
        key, _, value = request.query["labelSelector"].partition("=")

        def fits(it):
            is_there = request.match_info.get("namespace") in (None, it["metadata"]["namespace"])
            is_such = f"{it['kind'].lower()}s" == request.match_info["kind"]
            return is_there and is_such and it["metadata"]["labels"].get(key) == value

        found = list(filter(fits, self.objects.values()))
        if request.query.get("watch") == "true":
            first = [{"type": "ADDED", "object": it} for it in found]
            return await self._stream(request, lambda event: fits(event["object"]), first)
        start = int(request.query.get("continue", 0))
        end = start + int(request.query["limit"])
        metadata = {"resourceVersion": "1"} | ({"continue": str(end)} if end < len(found) else {})
        return web.json_response({"apiVersion": "v1", "metadata": metadata, "items": found[start:end]})
