"""Serves the files under `static/`. They hold nothing of a node's own, so they need no key."""

import asyncio
import hashlib
from collections.abc import Iterator
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath
from typing import NamedTuple

from sova.model.errors import NotFound
from sova.net.asgi import Headers, HttpRequest

PATH = "/console"

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src 'self' blob:; "
    "media-src blob:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
HEADERS = (
    (b"content-security-policy", _POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"DENY"),
    (b"referrer-policy", b"same-origin"),  # With `no-referrer` a browser may send `Origin: null` to Sova itself.
    (b"cross-origin-opener-policy", b"same-origin"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"permissions-policy", b"camera=(), microphone=(), geolocation=(), payment=(), usb=()"),
    (b"x-robots-tag", b"noindex"),
)
HTML = b"text/html; charset=utf-8"
_TYPES = {
    ".html": HTML,
    ".js": b"text/javascript; charset=utf-8",
    ".css": b"text/css; charset=utf-8",
    ".svg": b"image/svg+xml",
}


class File(NamedTuple):
    body: bytes
    media_type: bytes
    tag: str


def _walk(folder: Traversable, path: str) -> Iterator[tuple[str, File]]:
    for it in folder.iterdir():
        if it.is_dir():
            yield from _walk(it, f"{path}/{it.name}")
        elif media_type := _TYPES.get(PurePosixPath(it.name).suffix):
            body = it.read_bytes()
            tag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
            yield f"{path}/{it.name}", File(body, media_type, tag)


@cache
def files() -> dict[str, File]:
    """By path. No request's path ever reaches the file system."""
    found = dict(_walk(resources.files(__package__) / "static", PATH))
    found[PATH] = found.pop(f"{PATH}/index.html")
    return found


async def serve(request: HttpRequest, path: str) -> None:
    if request.method not in ("GET", "HEAD"):
        await request.respond(405, b"", headers=[(b"allow", b"GET, HEAD")])
    elif path in (f"{PATH}/", f"{PATH}/index.html"):
        # Relative, as the pages' own addresses are, so that it holds behind a proxy's prefix.
        await request.respond(308, b"", HTML, [(b"location", b".." + PATH.encode())])
    elif file := (await asyncio.to_thread(files)).get(path):
        await _send(request, file)
    else:
        raise NotFound(f"there is nothing here; the console is at {PATH}")


async def _send(request: HttpRequest, file: File) -> None:
    """Names do not change with an upgrade, so a browser asks each time whether its copy is still good."""
    headers: Headers = [
        *HEADERS,
        (b"etag", f"W/{file.tag}".encode()),  # Weak, since it stands for every coding.
        (b"cache-control", b"no-cache"),
    ]
    known = [it.strip().removeprefix("W/") for it in request.headers.get("if-none-match", "").split(",")]
    if file.tag in known or "*" in known:
        await request.start(304, headers)
        await request.send({"type": "http.response.body"})
        return
    request.compress()
    await request.respond(200, file.body, file.media_type, headers)
