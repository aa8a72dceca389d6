"""Where operators send news of a reservation. They have no key, only that reservation's secret."""

import hmac

from sova.infrastructure.keeper import Keeper
from sova.infrastructure.reservation import CALLBACKS
from sova.model import json
from sova.model.errors import InvalidRequest, TooLarge, Unauthenticated
from sova.net.asgi import HttpRequest
from sova.telemetry import Access

MAX_NEWS_BYTES = 64 * 1024


async def serve(keeper: Keeper, request: HttpRequest, path: str, access: Access) -> None:
    access.operation = "callback"
    name, _, shown = path.removeprefix(CALLBACKS).partition("/")
    shown = shown or request.headers.get("authorization", "").partition(" ")[2].strip()
    reservation = await keeper.find(name)
    if reservation is None or not hmac.compare_digest(shown.encode(), reservation.record.secret.encode()):
        raise Unauthenticated("this is not the credential of a reservation that Sova holds")
    if request.method != "POST":
        raise InvalidRequest("send news with POST")
    too_long = int(request.headers.get("content-length", 0)) > MAX_NEWS_BYTES
    if too_long or len(body := await request.body()) > MAX_NEWS_BYTES:
        raise TooLarge(f"news is limited to {MAX_NEWS_BYTES >> 10} KiB")
    await keeper.tell(reservation, json.decode(body))
    request.status = 204
    await request.send({"type": "http.response.start", "status": 204})
    await request.send({"type": "http.response.body"})
