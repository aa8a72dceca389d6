"""Every scenario over every pair, through one Sova. Choose with `-k`: `-k "files and from_openai and to_agui"`.

Most of a scenario is waiting, so the pairs run side by side, and each test then reports its own outcome.
"""

import asyncio
import contextlib
from collections import defaultdict

import aiohttp
import pytest

from tests.matrix import mqtt, slim
from tests.matrix.agents import Mirror
from tests.matrix.callers import coap
from tests.matrix.pair import EXACT, KEYS, Pair
from tests.matrix.protocols import AGENTS, CALLERS
from tests.matrix.scenarios import ASKING, SCENARIOS
from tests.peers.processes import PATIENCE, Sova, running

pytestmark = pytest.mark.timeout(600)  # The first test waits for them all.
AT_ONCE = 100
"""Pairs. With more, each would spend its patience waiting for the others."""


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """What each chosen test has raised, or None."""
    chosen = defaultdict(list)
    for item in request.session.items:
        if item.module is request.module:
            given = item.callspec.params
            chosen[given["caller"], given["agent"]].append(given["scenario"])
    folder = tmp_path_factory.mktemp("matrix")
    mirror = Mirror(folder)
    agents = {side: side.adapter(folder, mirror) for side in {agent for _, agent in chosen}}
    settings = {side.name: it.settings for side, it in agents.items()}
    settings |= {side.name + EXACT: it.exact for side, it in agents.items() if it.exact}
    config = {"agents": settings, "callers": {name: {"key": key} for name, key in KEYS.items()}}
    config = coap.added_to(config)
    with (
        mqtt.served(folder, config),
        slim.served(folder, config),
        running(mirror, *(it.server for it in agents.values() if it.server)),
        Sova(folder, config) as sova,
        running(*(server for it in agents.values() for server in it.behind(sova))),
    ):
        outcomes = asyncio.run(_run_all(chosen, agents, sova.url))
    yield outcomes
    assert "Traceback" not in sova.log.read_text()


async def _run_all(chosen, agents, url):
    """It looks on with aiohttp, since polling with httpx would take a third of this process's time."""
    headers = {"Authorization": f"Bearer {KEYS['alice']}", "A2A-Version": "1.0"}
    connector = aiohttp.TCPConnector(keepalive_timeout=1)  # Sooner than any of the servers closes an idle one.
    async with aiohttp.ClientSession(headers=headers, connector=connector, raise_for_status=True) as http:
        start, room = asyncio.Barrier(len(chosen)), asyncio.Semaphore(AT_ONCE)
        runs = (_run(Pair(*sides, agents[sides[1]], url, http), its, start, room) for sides, its in chosen.items())
        return dict(zip(chosen, await asyncio.gather(*runs), strict=True))


async def _run(pair, chosen, start, room):
    outcomes = {}
    async with pair.caller:
        await pair.caller.greet()
        for scenario in SCENARIOS:
            await start.wait()
            if scenario in chosen:
                async with pair.agent.asking if scenario in ASKING else contextlib.nullcontext(), room:
                    outcomes[scenario] = await _outcome(pair, scenario)
    return outcomes


async def _outcome(pair, scenario):
    try:
        async with asyncio.timeout(PATIENCE):
            await scenario(pair)
        assert [it for it in pair.limits if it.scenario == scenario.__name__ and it not in pair.consulted] == []
    except Exception as failure:  # noqa: BLE001 - its test raises it
        return failure
    return None


@pytest.mark.parametrize("agent", AGENTS, ids=lambda side: f"to_{side.name}")
@pytest.mark.parametrize("caller", CALLERS, ids=lambda side: f"from_{side.name}")
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_pair(outcomes, scenario, caller, agent):
    if failure := outcomes[caller, agent][scenario]:
        raise failure
