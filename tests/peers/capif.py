"""An operator's CAPIF core."""

from itertools import count

from aiohttp import web

from tests.peers import published

PUBLISH, DISCOVER = "TS29222_CAPIF_Publish_Service_API.yaml", "TS29222_CAPIF_Discover_Service_API.yaml"


def check_service(service):
    return published.check(service, PUBLISH, "ServiceAPIDescription")


def check_discovered(answer):
    return published.check(answer, DISCOVER, "DiscoveredAPIs").get("serviceAPIDescriptions", [])


class Core:
    def __init__(self, *services):
        self._ids = map(str, count(1))
        self.services = {key: check_service(it | {"apiId": key}) for it, key in zip(services, self._ids, strict=False)}
        self.writes = []

    @property
    def names(self):
        return sorted(it["apiName"] for it in self.services.values())

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/token", self._token)
        app.router.add_get("/service-apis/v1/allServiceAPIs", self._discover)
        app.router.add_route("*", "/published-apis/v1/apf-1/service-apis{key:(/.+)?}", self._publish)
        self._runner = web.AppRunner(app)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exception):
        await self._runner.cleanup()

    async def _token(self, request):
        return web.json_response({"access_token": "granted", "token_type": "Bearer"})

    async def _discover(self, request):
        assert request.query["api-invoker-id"]
        answer = {"serviceAPIDescriptions": list(self.services.values())}
        check_discovered(answer)
        return web.json_response(answer)

    async def _publish(self, request):
        if request.headers.get("Authorization") != "Bearer granted":
            raise web.HTTPUnauthorized
        if request.method == "GET":
            return web.json_response(list(self.services.values()))
        key = request.match_info["key"][1:]
        if request.method == "DELETE":
            self.writes.append(("DELETE", self.services.pop(key)["apiName"]))
            return web.Response(status=204)
        service = check_service(await request.json())
        assert service.get("apiId", "") == key
        key = key or next(self._ids)
        self.services[key] = service | {"apiId": key}
        self.writes.append((request.method, service["apiName"]))
        return web.json_response(self.services[key], status=201 if request.method == "POST" else 200)
