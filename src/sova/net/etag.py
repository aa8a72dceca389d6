"""Documents that a client may keep, and ask after."""

import hashlib

from sova.net.asgi import Headers, HttpRequest

PRIVATE = (b"cache-control", b"private, max-age=60")


async def respond_unless_known(request: HttpRequest, body: bytes, media_type: bytes, headers: Headers) -> None:
    tag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
    status, body = (304, b"") if tag in request.headers.get("if-none-match", "") else (200, body)
    await request.respond(status, body, media_type, [(b"etag", tag.encode()), *headers])
