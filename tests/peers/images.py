"""Real tools for images, a real registry, and a front for it that does what hosted registries do."""

import base64
import hashlib
import json
import subprocess
from pathlib import Path

import httpx
from aiohttp import web

from tests.peers.processes import PATIENCE, Server, require

INDEX, MANIFEST, CONFIG = (f"application/vnd.oci.image.{it}.v1+json" for it in ("index", "manifest", "config"))
TAG = "org.opencontainers.image.ref.name"


def program(name):
    return require(Path("/usr/bin") / name, f"install Debian's {name}")


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def skopeo(*arguments):
    return run(program("skopeo"), "--insecure-policy", *arguments)


def labels_of(image, *options):
    """As skopeo reads them, which checks each digest on the way."""
    return json.loads(skopeo("inspect", *options, image))["Labels"]


def umoci_image(folder, tag="one", labels=None):
    umoci = program("umoci")
    if not folder.exists():
        run(umoci, "init", "--layout", folder)
    run(umoci, "new", "--image", f"{folder}:{tag}")
    run(umoci, "insert", "--rootless", "--image", f"{folder}:{tag}", __file__, "/agent.py")
    given = [f"--config.label={key}={it}" for key, it in (labels or {}).items()]
    run(umoci, "config", "--image", f"{folder}:{tag}", "--config.cmd=/agent.py", *given)
    return folder


def build(folder, instructions="", arguments=""):
    """Builds with buildah into a layout. `arguments` reach it as they would from a user's pipe."""
    (context := folder / "context").mkdir(parents=True)
    (context / "Dockerfile").write_text(f"FROM scratch\nENV HOME=/home\nCOPY Dockerfile /\n{instructions}")
    storage = ["--root", folder / "root", "--runroot", folder / "run", "--storage-driver", "vfs"]
    command = [program("buildah"), *storage, "build", "-t", f"oci:{folder}/layout:one"]
    run("xargs", "sh", "-c", 'exec "$@" .', "sh", *command, input=arguments, cwd=context)
    return folder / "layout"


class Layout:
    """For what those tools cannot make."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "blobs/sha256").mkdir(parents=True)
        (folder / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def put(self, value, media_type, **more):
        data = json.dumps(value).encode()
        (self.folder / "blobs/sha256" / (digest := hashlib.sha256(data).hexdigest())).write_bytes(data)
        return {"mediaType": media_type, "digest": f"sha256:{digest}", "size": len(data), **more}

    def manifest(self, config, layers=(), **more):
        return self.put(
            {"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers, **more}, MANIFEST
        )

    def image(self, labels, architecture="amd64"):
        platform = {"os": "linux", "architecture": architecture}
        config = platform | {"config": {"Labels": labels}, "rootfs": {"type": "layers", "diff_ids": []}}
        return self.manifest(self.put(config, CONFIG)) | {"platform": platform}

    def index(self, *manifests, **more):
        return self.put({"schemaVersion": 2, "mediaType": INDEX, "manifests": manifests, **more}, INDEX)

    def tag(self, **images):
        manifests = [it | {"annotations": {TAG: tag}} for tag, it in images.items()]
        (self.folder / "index.json").write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))
        return self.folder


class Registry(Server):
    ready_path = "/v2/"

    def __init__(self, folder):
        super().__init__(folder)
        self.host = f"127.0.0.1:{self.port}"
        storage = {"filesystem": {"rootdirectory": str(self.folder)}}
        (file := self.folder / "config.yml").write_text(
            json.dumps({"version": "0.1", "storage": storage, "http": {"addr": self.host}})
        )
        self.command = [program("docker-registry"), "serve", file]

    def push(self, layout, name, *options):
        skopeo(
            "copy", "--all", "--dest-tls-verify=false", *options, f"oci:{layout}:one", f"docker://{self.host}/{name}"
        )
        return f"{self.host}/{name}"

    def upload(self, layout, name):
        """Blob by blob, as a tool that packs artifacts would."""
        with httpx.Client(base_url=f"{self.url}/v2/{name}/", trust_env=False) as http:

            def send(it, tag=None):
                data = (layout.folder / "blobs" / it["digest"].replace(":", "/")).read_bytes()
                if it["mediaType"] not in (INDEX, MANIFEST):
                    place = httpx.URL(http.post("blobs/uploads/").headers["Location"])
                    return http.put(place.copy_add_param("digest", it["digest"]), content=data).raise_for_status()
                value = json.loads(data)
                for part in value.get("manifests") or [value["config"], *value["layers"]]:
                    send(part)
                headers = {"Content-Type": it["mediaType"]}
                return http.put(f"manifests/{tag or it['digest']}", content=data, headers=headers).raise_for_status()

            send(json.loads((layout.folder / "index.json").read_text())["manifests"][0], "latest")
        return f"{self.host}/{name}"


class Front:
    """Asks for a bearer token, and sends blobs to a storage server, each on a port of its own."""

    def __init__(self, registry, tls=None):
        self._registry, self._tls = registry, tls
        self.password, self.token, self.scheme = None, "pull-token", "Bearer"
        self.redirects = True
        self.alter = lambda path, body: body
        self.asked = {"front": [], "tokens": [], "storage": []}
        self.urls, self._runners = {}, []

    async def __aenter__(self):
        for name in self.asked:
            await self.listen(name, "127.0.0.1")
        self.host = self.urls["front"].partition("//")[2]
        return self

    async def listen(self, name, host):
        async def answer(request):
            self.asked[name].append((request.path_qs, request.headers.get("Authorization")))
            if request.path == "/robots.txt":
                return web.Response(text="User-agent: *\nDisallow: /\n")
            return await getattr(self, f"_{name}")(request)

        self._runners.append(runner := web.ServerRunner(web.Server(answer), shutdown_timeout=0.1))
        await runner.setup()
        await web.TCPSite(runner, host, 0, ssl_context=self._tls).start()
        self.urls[name] = f"{'https' if self._tls else 'http'}://{host}:{runner.addresses[0][1]}"

    async def __aexit__(self, *exception):
        for runner in self._runners:
            await runner.cleanup()

    @property
    def _basic(self):
        return f"Basic {base64.b64encode(f'ada:{self.password}'.encode()).decode()}"

    async def _front(self, request):
        if request.headers.get("Authorization") != (f"Bearer {self.token}" if self.scheme == "Bearer" else self._basic):
            challenge = (
                f'{self.scheme} realm="{self.urls["tokens"]}/token",service="front",scope="repository:a:pull,push"'
            )
            return web.Response(status=401, headers={"WWW-Authenticate": challenge})
        if self.redirects and "/blobs/" in request.path:
            return web.Response(status=307, headers={"Location": self.urls["storage"] + request.path})
        return await self._storage(request)

    async def _tokens(self, request):
        if self.password and request.headers.get("Authorization") != self._basic:
            return web.Response(status=401)
        return web.json_response({"token": self.token})

    async def _storage(self, request):
        async with httpx.AsyncClient(trust_env=False, verify=False) as http:
            answer = await http.get(self._registry.url + request.path, headers={"Accept": request.headers["Accept"]})
        headers = {it: answer.headers[it] for it in ("Content-Type", "Docker-Content-Digest") if it in answer.headers}
        return web.Response(body=self.alter(request.path, answer.content), status=answer.status_code, headers=headers)
