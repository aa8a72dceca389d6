import pytest
from aiohttp import web

from tests.calls.conftest import *  # noqa: F403
from tests.wot.harness import Client, ScriptedThing


@pytest.fixture
async def new_thing():
    runners = []

    async def start(host="127.0.0.1"):
        thing = ScriptedThing()
        runners.append(
            runner := web.ServerRunner(web.Server(thing.handle, handler_cancellation=True), shutdown_timeout=0.1)
        )
        await runner.setup()
        await web.TCPSite(runner, host, 0).start()
        thing.url = f"http://{host}:{runner.addresses[0][1]}"
        return thing

    yield start
    for runner in runners:
        await runner.cleanup()


@pytest.fixture
async def thing(new_thing):
    return await new_thing()


@pytest.fixture
def wot(sova, session):
    return Client(sova, session)
