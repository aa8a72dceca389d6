"""Files between two gateways, one of which has imported the other's agent."""

import pytest

from tests.calls.harness import KEYS, Gateway, until
from tests.files.shelf import ALL_BYTES, on_disk, results, serving, with_file


@pytest.fixture
async def partner(tmp_path):
    gateway = Gateway(tmp_path / "partner")
    yield gateway
    await gateway.stop()


async def test_a_file_goes_to_a_partners_agent_and_its_result_comes_back(sova, partner, agent, alice, hers, seen):
    serving(agent, b"result")
    await partner.serve(agent, visibility="federated", config={"callers": {"us": {"key": KEYS["bob"], "peer": True}}})
    await sova.serve(agent, config={"peers": {"partner": {"url": partner.url, "key": KEYS["bob"]}}})

    async def imported():
        return (await hers.ask("GET", "/api/agents/agent@partner")).status == 200

    await until(imported)
    sending = alice.but(agent="agent@partner").send(with_file(await hers.put()))
    turn = await agent.receive()
    assert turn.message["parts"][1]["url"].startswith(sova.url)
    assert await hers.but({}).get(turn.message["parts"][1]["url"]) == ALL_BYTES
    turn.complete({"url": f"{agent.url}/out/a"})
    [part] = results(await sending)
    assert part["url"].startswith(sova.url) and await hers.get(part["url"]) == b"result"
    assert len(on_disk(partner)) == 1 and not [it for it in seen if partner.url.encode() in it]
