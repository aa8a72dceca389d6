"""`/api/search`."""

import json
import socket
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sova.directory.query import FILTERS, read_filter
from sova.directory.search import DEFAULT_MODEL
from sova.directory.search.index import Index
from sova.model.errors import InvalidParams
from tests.directory.desk import MCP_SERVER, PEER, TRANSLATOR, WEATHER
from tests.operations.calls import KEY, http
from tests.operations.mocks import task
from tests.peers.processes import PATIENCE, Sova, wait_until
from tests.wire.values import seeded

HYBRID = {"search": {"model": DEFAULT_MODEL}}


async def test_entries_are_embedded_once_whenever_the_model_comes(node, model, mock):
    async with node() as desk:
        await desk.put("weather", WEATHER)
    async with node(**HYBRID, agents={"echo": mock.url}) as desk:
        await desk.put("translator", TRANSLATOR)
        assert await desk.find("say this in French", limit=1) == ["translator"]
    async with node(**HYBRID, agents={"echo": mock.url}) as desk:
        await desk.put("translator", TRANSLATOR, ttl=600)
        await desk.patch("weather", load=0.1)
        answer = await desk.read("search", q="will it rain tomorrow?")
        assert (answer["mode"], answer["results"][0]["name"], "note" in answer) == ("hybrid", "weather", False)
        assert await desk.find("xqzzt vrrkl") == []
        assert await desk.metric("sova_embedded_total") == 0


async def test_without_its_model_search_is_by_keyword_and_says_so(start, tmp_path, caplog):
    async with start(search={"model": str(tmp_path)}) as desk:
        await desk.put("weather", WEATHER)
        answer = await desk.read("search", q="forecasts")
    assert (answer["mode"], len(answer["results"])) == ("keyword", 1)
    assert "could not be loaded" in answer["note"]
    assert "keyword only" in caplog.text


def test_a_hub_that_never_answers_holds_up_neither_the_start_nor_the_stop(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as hub:
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path)}
        hub.settimeout(PATIENCE)
        with Sova(tmp_path, HYBRID, env=env | {"HF_HUB_OFFLINE": "0", "no_proxy": "*"}) as sova, hub.accept()[0]:
            assert sova.stop() == 0


def test_the_log_stays_json_while_the_hub_is_tried(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{closed.getsockname()[1]}", "HF_HUB_CACHE": str(tmp_path)}
        with Sova(tmp_path, HYBRID, env=env | {"HF_HUB_OFFLINE": "0", "no_proxy": "*"}) as sova:
            wait_until(lambda: '"Retrying' in sova.log.read_text(), "a second try")
    told = [json.loads(it) for it in sova.log.read_text().splitlines() if "Retrying" in it or "fetching" in it]
    assert DEFAULT_MODEL in told[0]["message"]


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs /proc")
def test_with_no_model_numpy_is_loaded_at_the_first_search(tmp_path, mock):
    with Sova(tmp_path, {"agents": {"echo": mock.url}}) as sova:
        maps, metrics = Path(f"/proc/{sova.process.pid}/maps"), f"{sova.url}/metrics"
        admin = {"authorization": f"Bearer {sova.admin_key}"}
        wait_until(lambda: "sova_search_loaded 1" in http.get(metrics, headers=admin).text, "the index")
        assert "/numpy/" not in maps.read_text()
        assert [it["name"] for it in http.get(f"{sova.url}/api/search?q=echo").json()["results"]] == ["echo"]
        assert "/numpy/" in maps.read_text()


@pytest.mark.parametrize("settings", [{}, {"anonymous": True}], ids=["first try", "anonymous"])
async def test_no_key_is_needed_where_none_is_needed_to_call(start, settings):
    async with start(callers={}, **settings) as desk:
        await desk.put("weather", WEATHER)
        assert await desk.find("forecasts", None) == ["weather"]


async def test_filters_apply_before_the_cut(desk):
    for number in range(15):
        await desk.put(f"decoy-{number}", MCP_SERVER | {"description": "Forecasts."})
    skill = {"id": "s", "name": "s", "tags": ["maps"], "inputModes": ["image/png"], "outputModes": ["text/csv"]}
    place = {"region": "north", "country": "NO", "latitude": 60, "longitude": 11}
    about = WEATHER | {"skills": [skill], "provider": {"organization": "Met"}}
    await desk.put("wanted", about, visibility="federated", facts={"resources": {"gpu": 2}, "location": place})
    assert await desk.find("forecasts", limit=1) != ["wanted"]
    filters = {"protocol": "a2a", "tag": "maps", "input": "image/png", "output": "text/*", "provider": "met"}
    filters |= {"resource": "gpu>=2", "region": "north", "country": "no", "near": "60.1,11,50", "key": PEER}
    for name, value in filters.items():
        assert await desk.find("forecasts", limit=1, **{name: value}) == ["wanted"], name


async def test_a_bad_search_is_refused(desk):
    filters = ["tags=a", "resource=gpu:nan", "near=1,2", "region=a&region=b"]
    for query in ["limit=0", "limit=x", "limit=1001", "q=" + "a" * 2001, *filters]:
        answer = await desk.get(f"/api/search?{query}", KEY)
        assert (answer.status_code, answer.json()["error"]["reason"]) == (400, "INVALID_PARAMS"), query


@seeded(100)
@given(st.lists(st.tuples(st.sampled_from(list(FILTERS)), st.text("gpu:=>,.-19enaif*/; é", max_size=9)), max_size=3))
def test_any_filter_is_applied_or_refused(conditions):
    try:
        assert not Index().find("echo", read_filter(conditions)).hits
    except InvalidParams as error:
        assert "`" in str(error)


async def test_a_match_on_too_few_words_is_marked_weak(desk):
    await desk.put("weather", WEATHER)
    for need, weak in [("forecast for a city", False), ("forecast the city budget deficit", True)]:
        assert [it["weak"] for it in (await desk.read("search", q=need))["results"]] == [weak]


async def test_of_equals_the_one_that_fails_or_is_busy_comes_last_and_the_score_says_why(start, mocks):
    failing, busy, good = mocks(), mocks(), mocks()
    failing.answer = lambda _: task("FAILED")
    async with start(agents={"x": failing.url, "y": busy.url, "z": good.url}) as desk:
        for name in "xxxxyz":
            await desk.send(name, KEY)
        await desk.patch("y", load=1)
        results = {it["name"]: it for it in (await desk.read("search", q="echo"))["results"]}
    assert list(results)[-1] == "x"
    assert "fails about" in results["x"]["explanation"]
    assert "100% busy" in results["y"]["explanation"]
    assert "answers in" in results["z"]["explanation"]
    assert all(it["score"] == pytest.approx(sum(f["effect"] for f in it["factors"])) for it in results.values())
