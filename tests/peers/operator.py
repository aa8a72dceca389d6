"""A mobile operator's APIs, which check each request, answer and callback against the published OpenAPI files.

The files come from the folder that SOVA_CORPUS names. What breaks them is kept in `faults`.
"""

import base64
import functools
import os
import re
import time
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import unquote, urljoin
from uuid import uuid4

import aiohttp
import pytest
from aiohttp import web
from jsonschema import Draft4Validator, FormatChecker, validators
from referencing import Registry
from referencing.jsonschema import DRAFT4
from ruamel.yaml import YAML

from tests.peers.scripted import Server

QOD, BOOKING, ASSIGNMENT = "quality-on-demand.yaml", "network-slice-booking.yaml", "network-slice-assignment.yaml"
NEF = "TS29122_AsSessionWithQoS.yaml"
CLIENT_ID, CLIENT_SECRET = "sova", "a:secret/of the operator"
PUBLIC_URL = "https://sova.example"


@functools.cache
def document(name):
    if not (corpus := os.environ.get("SOVA_CORPUS")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("set SOVA_CORPUS to the folder that holds network/")
    return YAML(typ="safe").load(Path(corpus, "network", name))


def _formats():
    checker = FormatChecker(["uuid", "ipv4", "ipv6"])
    is_moment = lambda it: not isinstance(it, str) or datetime.fromisoformat(it).tzinfo  # noqa: E731
    checker.checks("date-time", ValueError)(is_moment)
    return checker


def _discriminator(validator, rule, instance, schema):
    """The subtype refers back to its base, so each instance is followed down only once."""
    if isinstance(instance, dict) and id(instance) not in _followed:
        _followed.add(id(instance))
        if subtype := rule["mapping"].get(instance.get(rule["propertyName"])):
            yield from validator.descend(instance, {"$ref": subtype})


_followed = set()
_Validator = validators.extend(Draft4Validator, {"discriminator": _discriminator})
_REGISTRY = Registry(retrieve=lambda name: DRAFT4.create_resource(document(name)))


def breaches(value, place, *keys):
    """Of the schema that the keys lead to, from a place such as `file.yaml#/paths`."""
    _followed.clear()
    validator = _Validator({"$ref": _follow(place, *keys)[0]}, registry=_REGISTRY, format_checker=_formats())
    return [f"{it.json_path}: {it.message}" for it in validator.iter_errors(value)]


def _follow(place, *keys):
    for key in keys:
        place, node = _follow(place)
        place = urljoin(place, node["$ref"]) if "$ref" in node else place
        place += "/" + key.replace("~", "~0").replace("/", "~1")
    return place, _REGISTRY.resolver().lookup(place).contents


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
        self._routes = [
            (re.compile(re.sub(r"\{(\w+)\}", r"(?P<\1>[^/]+)", f"{method} {root}{path}")), file, path, method, it)
            for file in files
            for root in [document(file)["servers"][0]["url"].removeprefix("{apiRoot}")]
            for path, methods in document(file)["paths"].items()
            for method, it in methods.items()
        ]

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
        [(match, file, path, method, operation)] = [
            (match, *rest) for pattern, *rest in self._routes if (match := pattern.fullmatch(line))
        ]
        place, name, body = _follow(f"{file}#", "paths", path, method)[0], operation["operationId"], None
        if "requestBody" in operation:
            body = await request.json()
            self.faults += breaches(body, place, "requestBody", "content", request.content_type, "schema")
        scopes, until = self.tokens.get(request.headers.get("Authorization", "").removeprefix("Bearer "), ((), 0))
        if time.time() >= until:
            status, answer = 401, "UNAUTHENTICATED"
        else:
            assert all(it in scopes for way in operation.get("security", ()) for it in way["openId"])
            self.calls.append(name)
            key = next((it for word, it in match.groupdict().items() if word != "scsAsId"), None)
            status, answer = (404, "NOT_FOUND") if key and key not in self.held else self._do(name, key, body)
        if name in self.loses:
            self.loses.remove(name)
            request.transport.abort()
        if status == 204:
            _follow(place, "responses", "204")
            return web.Response(status=204)
        kind = "application/problem+json" if status >= 400 and file == NEF else "application/json"
        if status >= 400:
            words = f"Ask {self.url} why."
            fields = {"cause": answer, "detail": words} if file == NEF else {"code": answer, "message": words}
            answer = {"status": status, **fields}
        self.faults += breaches(answer, place, "responses", str(status), "content", kind, "schema")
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
        event = {
            "id": str(uuid4()),
            "source": self.url,
            "specversion": "1.0",
            "type": "org.camaraproject.quality-on-demand.v1.qos-status-changed",
            "time": _stamp(time.time()),
            "data": {name: session[name] for name in ("sessionId", "qosStatus", "statusInfo") if name in session},
        }
        headers = {
            "Authorization": f"Bearer {session['sinkCredential']['accessToken']}",
            "Content-Type": "application/cloudevents+json",
        }
        self.faults += breaches(event, f"{QOD}#/components/schemas/CloudEvent")
        await _call_back(sova_url, session["sink"], event, headers)

    async def report(self, sova_url, event, transaction=None):
        """Calls back about the only NEF subscription."""
        news = {"transaction": transaction or self.only["self"], "eventReports": [{"event": event}]}
        self.faults += breaches(news, f"{NEF}#/components/schemas/UserPlaneNotificationData")
        await _call_back(sova_url, self.only["notificationDestination"], news, {})


async def _call_back(sova_url, address, body, headers):
    """As the proxy at Sova's public address would pass it on."""
    assert address.startswith(PUBLIC_URL + "/")
    async with aiohttp.request(
        "POST", sova_url + address.removeprefix(PUBLIC_URL), json=body, headers=headers
    ) as answer:
        assert answer.status == 204
