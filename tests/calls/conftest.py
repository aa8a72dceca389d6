"""Each test has a node of its own. Every test also checks that no caller was shown an agent's address or ids,
and that nothing failed inside Sova."""

import logging

import aiohttp
import pytest

from tests.peers.scripted import CONTEXT_PREFIX, TASK_PREFIX, ScriptedAgent, ScriptedWebhook

pytest.register_assert_rewrite("tests.calls.harness")

from tests.calls.harness import Caller, Gateway  # noqa: E402


@pytest.fixture
def seen():
    """Every answer that any caller has read."""
    return []


@pytest.fixture
async def new_agent(seen):
    agents = []

    async def start(*arguments, **options):
        agents.append(ScriptedAgent(*arguments, **options))
        return await agents[-1].start()

    yield start
    for agent in agents:
        await agent.close()
    for secret in (TASK_PREFIX, CONTEXT_PREFIX, *(agent.address for agent in agents)):
        assert not [body[:1000] for body in seen if secret.encode() in body]


@pytest.fixture
async def agent(new_agent):
    return await new_agent()


@pytest.fixture
async def webhook():
    webhook = await ScriptedWebhook().start()
    yield webhook
    await webhook.close()


@pytest.fixture
async def sova(tmp_path, new_agent, caplog):
    """Not started until the test calls `serve`."""
    gateway = Gateway(tmp_path)
    yield gateway
    await gateway.stop()
    assert not [it for it in caplog.get_records("call") if it.levelno >= logging.ERROR and it.name.startswith("sova")]


@pytest.fixture
async def served(sova, agent):
    await sova.serve(agent)


@pytest.fixture
async def session():
    async with aiohttp.ClientSession(read_bufsize=2**20) as session:
        yield session


@pytest.fixture
def alice(sova, session, seen):
    return Caller(sova, session, "alice", seen)


@pytest.fixture
def bob(sova, session, seen):
    return Caller(sova, session, "bob", seen)
