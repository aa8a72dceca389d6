"""A mobile operator's APIs. What is wrong with a request, an answer or a callback is kept in `faults`."""

import base64
import re
import time
from datetime import UTC, datetime
from urllib.parse import unquote
from uuid import uuid4

import aiohttp
from aiohttp import web

from tests.peers import published
from tests.peers.scripted import Server

QOD, BOOKING, ASSIGNMENT = "quality-on-demand.yaml", "network-slice-booking.yaml", "network-slice-assignment.yaml"
NEF = "TS29122_AsSessionWithQoS.yaml"
CLIENT_ID, CLIENT_SECRET = "sova", "a:secret/of the operator"
PUBLIC_URL = "https://sova.example"

ROOTS = {
    QOD: "/quality-on-demand/v1",
    BOOKING: "/network-slice-booking/v0.2rc1",
    ASSIGNMENT: "/network-slice-assignment/v0.1rc1",
    NEF: "/3gpp-as-session-with-qos/v1",
}
# Method, path, name, and the end of the OAuth scope.
OPERATIONS = {
    QOD: [
        ("post", "/sessions", "createSession", "sessions:create"),
        ("get", "/sessions/{sessionId}", "getSession", "sessions:read"),
        ("delete", "/sessions/{sessionId}", "deleteSession", "sessions:delete"),
        ("post", "/sessions/{sessionId}/extend", "extendQosSessionDuration", "sessions:update"),
        ("post", "/retrieve-sessions", "retrieveSessionsByDevice", "sessions:retrieve-by-device"),
    ],
    BOOKING: [
        ("post", "/slices", "createSlice", "slices:create"),
        ("get", "/slices/{sliceId}", "getSlice", "slices:get"),
        ("delete", "/slices/{sliceId}", "deleteSlice", "slices:delete"),
    ],
    ASSIGNMENT: [
        ("post", "/slices/{sliceId}/devices", "assignDevice", "devices:assign"),
        ("get", "/slices/{sliceId}/devices", "getDevices", "devices:get"),
    ],
    NEF: [
        ("get", "/{scsAsId}/subscriptions", "FetchAllASSessionWithQoSSubscriptions", None),
        ("post", "/{scsAsId}/subscriptions", "CreateASSessionWithQoSSubscription", None),
        ("get", "/{scsAsId}/subscriptions/{subscriptionId}", "FetchIndASSessionWithQoSSubscription", None),
        ("delete", "/{scsAsId}/subscriptions/{subscriptionId}", "DeleteIndASSessionWithQoSSubscription", None),
    ],
}


def _route(file, method, path, name, right):
    scope = right and f"{file.removesuffix('.yaml')}:{right}"
    published.check_operation(file, ROOTS[file], method, path, name, scope)
    pattern = re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", f"{method} {ROOTS[file]}{path}"))
    return pattern, (file, "paths", path, method), name, scope


def _stamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


class Operator(Server):
    def __init__(self, *files):
        super().__init__()
        self.faults, self.calls = [], []
        self.held, self.devices = {}, {}
        """Sessions, bookings and subscriptions by id, and the devices of bookings."""
        self.tokens, self.token_life, self.issued = {}, 3600, 0
        self.starts_as, self.max_duration, self.assigns = "AVAILABLE", 86400, "SUCCESS"
        self.loses = set()
        """Operations whose next answer is lost, once they have been carried out."""
        self._routes = [_route(file, *it) for file in files for it in OPERATIONS[file]]

    def settings(self):
        oauth = {"token_url": f"{self.url}/token", "client_id": CLIENT_ID, "client_secret": CLIENT_SECRET}
        return {"url": self.url, "oauth": oauth}

    @property
    def only(self):
        [it] = self.held.values()
        return it

    async def _handle(self, request):
        try:
            return await (self._token(request) if request.path == "/token" else self._operate(request))
        except Exception as error:
            self.faults.append(f"{request.method} {request.path}: {error!r}")
            raise

    async def _token(self, request):
        form, basic = await request.post(), base64.b64decode(request.headers["Authorization"].removeprefix("Basic "))
        assert form["grant_type"] == "client_credentials"
        if list(map(unquote, basic.decode().split(":"))) != [CLIENT_ID, CLIENT_SECRET]:
            return web.json_response({"error": "invalid_client"}, status=401)
        self.issued += 1
        self.tokens[token := str(uuid4())] = form.get("scope", "").split(), time.time() + self.token_life
        return web.json_response({"access_token": token, "token_type": "Bearer", "expires_in": self.token_life})

    async def _operate(self, request):
        line = f"{request.method.lower()} {request.raw_path}"
        [(match, place, name, scope)] = [
            (match, *rest) for pattern, *rest in self._routes if (match := pattern.fullmatch(line))
        ]
        file, body = place[0], None
        if request.method == "POST":
            body = await request.json()
            self.faults += published.breaches(body, *place, "requestBody", "content", request.content_type, "schema")
        scopes, until = self.tokens.get(request.headers.get("Authorization", "").removeprefix("Bearer "), ((), 0))
        if time.time() >= until:
            status, answer = 401, "UNAUTHENTICATED"
        else:
            assert scope is None or scope in scopes
            self.calls.append(name)
            key = next((it for word, it in match.groupdict().items() if word != "scsAsId"), None)
            status, answer = (404, "NOT_FOUND") if key and key not in self.held else self._do(name, key, body)
        if name in self.loses:
            self.loses.remove(name)
            request.transport.abort()
        if status == 204:
            return web.Response(status=204)
        kind = "application/problem+json" if status >= 400 and file == NEF else "application/json"
        if status >= 400:
            words = f"Ask {self.url} why."
            fields = {"cause": answer, "detail": words} if file == NEF else {"code": answer, "message": words}
            answer = {"status": status, **fields}
        self.faults += published.breaches(answer, *place, "responses", str(status), "content", kind, "schema")
        location = {"Location": answer["self"]} if status == 201 and file == NEF else {}
        return web.json_response(answer, status=status, content_type=kind, headers=location)

    def _do(self, name, key, body):
        it, new = self.held.get(key), str(uuid4())
        match name:
            case "createSession":
                if any(other.get("devicePorts") == body.get("devicePorts") for other in self.held.values()):
                    return 409, "CONFLICT"
                it = self.held[new] = body | {"sessionId": new}
                self.set_status(it, self.starts_as)
                return 201, it
            case "extendQosSessionDuration":
                it["duration"] = min(self.max_duration, it["duration"] + body["requestedAdditionalDuration"])
                it["expiresAt"] = _stamp(datetime.fromisoformat(it["startedAt"]).timestamp() + it["duration"])
                return 200, it
            case "createSlice":
                self.held[new], self.devices[new] = body | {"sliceId": new}, []
                return 201, self.held[new]
            case "assignDevice":
                self.devices[key] += [body["device"]] if self.assigns == "SUCCESS" else []
                return 201, {"sliceId": key, "status": self.assigns}
            case "getDevices":
                return 200, {"deviceList": self.devices[key], "sliceInfo": it}
            case "CreateASSessionWithQoSSubscription":
                self.held[new] = body | {"self": f"https://nef.invalid/subscriptions/{new}"}
                return 201, self.held[new]
            case "retrieveSessionsByDevice" | "FetchAllASSessionWithQoSSubscriptions":
                return 200, list(self.held.values())
            case "getSession" | "getSlice" | "FetchIndASSessionWithQoSSubscription":
                return 200, it
            case "deleteSession" | "deleteSlice" | "DeleteIndASSessionWithQoSSubscription":
                del self.held[key]
                return 204, None

    def set_status(self, session, status):
        session["qosStatus"] = status
        if status == "AVAILABLE":
            session |= {"startedAt": _stamp(now := time.time()), "expiresAt": _stamp(now + session["duration"])}
        elif status == "UNAVAILABLE":
            session["statusInfo"] = "NETWORK_TERMINATED"

    async def announce(self, sova_url, status):
        """Changes the only QoD session, and calls back."""
        self.set_status(session := self.only, status)
        data = {name: session[name] for name in ("sessionId", "qosStatus", "statusInfo") if name in session}
        await self._tell(sova_url, session, QOD, "quality-on-demand.v1.qos-status-changed", data)

    async def confirm(self, sova_url, booking):
        await self._tell(sova_url, booking, BOOKING, "network-slice-booking.v0.status-changed", booking)

    async def _tell(self, sova_url, held, file, kind, data):
        event = {"id": str(uuid4()), "source": self.url, "specversion": "1.0", "time": _stamp(time.time())}
        event |= {"type": f"org.camaraproject.{kind}", "data": data}
        headers = {
            "Authorization": f"Bearer {held['sinkCredential']['accessToken']}",
            "Content-Type": "application/cloudevents+json",
        }
        published.check(event, file, "CloudEvent")
        await _call_back(sova_url, held["sink"], event, headers)

    async def report(self, sova_url, event, transaction=None):
        """Calls back about the only NEF subscription."""
        news = {"transaction": transaction or self.only["self"], "eventReports": [{"event": event}]}
        published.check(news, NEF, "UserPlaneNotificationData")
        await _call_back(sova_url, self.only["notificationDestination"], news, {})


async def _call_back(sova_url, address, body, headers):
    """As the proxy at Sova's public address would pass it on."""
    assert address.startswith(PUBLIC_URL + "/")
    async with aiohttp.request(
        "POST", sova_url + address.removeprefix(PUBLIC_URL), json=body, headers=headers
    ) as answer:
        assert answer.status == 204
