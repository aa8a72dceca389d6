import pytest
from aiohttp import web

from tests.directory.conftest import *  # noqa: F403
from tests.directory.desk import LOOPBACK
from tests.openapi.documents import Recorder


@pytest.fixture
async def new_server():
    runners = []

    async def start():
        recorder = Recorder()
        runners.append(runner := web.ServerRunner(web.Server(recorder.handle), shutdown_timeout=0.1))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        recorder.url, recorder.stop = f"http://127.0.0.1:{runner.addresses[0][1]}", runner.cleanup
        return recorder

    yield start
    for runner in runners:
        await runner.cleanup()


@pytest.fixture
async def server(new_server):
    return await new_server()


@pytest.fixture
async def open_desk(start):
    """Its egress policy allows loopback."""
    async with start(egress=LOOPBACK) as desk:
        yield desk
