import asyncio
import shutil
import subprocess
import sys

import pytest
from huggingface_hub import hf_hub_download
from msgspec.structs import replace

from sova.directory.search import DEFAULT_MODEL, Filter, Search
from sova.directory.search import search as search_module
from sova.directory.search.files import FILES
from sova.directory.search.index import Index
from sova.directory.search.model import Model
from sova.model.description import Facts
from sova.model.errors import ConfigError, Overloaded
from tests.search.agents import TRAVEL, WEATHER, entry, names

CROWD = [entry(f"filler{n}", "Counts sheep.") for n in range(2000)]


@pytest.fixture
async def search():
    search = Search()
    yield search
    await search.close()


async def begun(work):
    task = asyncio.ensure_future(work)
    await asyncio.sleep(0)
    return task


async def test_the_model_may_arrive_after_the_entries(search, model):
    assert await search.put(WEATHER) == b""
    await search.load([replace(TRAVEL, vectors=Index(model).put(TRAVEL))])
    await search.load_model()
    assert (search.mode, await search.unembedded()) == ("hybrid", ["weather"])
    assert names(await search.find("somewhere to stay")) == ["travel"]
    assert names(await search.find("forecasts"))[0] == "weather"
    assert await search.put(WEATHER)
    assert await search.unembedded() == []
    assert names(await search.find("will it rain?"))[0] == "weather"


async def test_a_model_that_cannot_be_loaded_leaves_keyword_search(search, tmp_path):
    await search.put(WEATHER)
    with pytest.raises(ConfigError, match="the folder has no"):
        await search.load_model(tmp_path)
    for file in ("model_quantized.onnx", "tokenizer.json"):
        (tmp_path / file).write_text("damaged")
    with pytest.raises(ConfigError, match="cannot load the search model"):
        await search.load_model(tmp_path)
    results = await search.find("forecasts")
    assert (results.mode, names(results)) == ("keyword", ["weather"])


def test_a_model_from_a_folder_is_the_same_model(model, tmp_path):
    for file in FILES:
        shutil.copy(hf_hub_download(DEFAULT_MODEL, file, local_files_only=True), tmp_path)
    assert Index(Model(str(tmp_path))).put(WEATHER) == Index(model).put(WEATHER)


async def test_the_next_search_sees_an_update(search):
    await search.put(WEATHER)
    search.set_facts("weather", Facts({"gpu": 1}))
    search.set_hidden("absent", True)
    assert names(await search.find("forecasts", Filter(resources={"gpu": 1}))) == ["weather"]
    search.set_hidden("weather", True)
    assert names(await search.find("forecasts")) == []
    await search.put(WEATHER)
    assert names(await search.find("forecasts")) == ["weather"]


async def test_changes_overtake_a_bulk_put_and_are_not_undone_by_it(search):
    late = [entry(name, "Bakes bread.") for name in ("removed", "hidden", "replaced", "equipped")]
    bulk = await begun(search.put_many(CROWD + late))
    search.set_hidden("hidden", True)
    search.set_facts("equipped", Facts({"ovens": 1}))
    await search.remove("removed")
    await search.put(entry("replaced", "Brews beer."))
    assert names(await search.find("beer")) == ["replaced"]
    assert not bulk.done()
    assert len(await bulk) == len(CROWD + late)
    assert names(await search.find("bread")) == ["equipped"]
    assert names(await search.find("", Filter(resources={"ovens": 1}))) == ["equipped"]


async def test_a_cancelled_put_does_not_cancel_an_older_one(search):
    bulk = await begun(search.put_many([*CROWD, WEATHER]))
    (await begun(search.put(entry("weather", "Brews beer.")))).cancel()
    await bulk
    assert names(await search.find("forecasts")) == ["weather"]


async def test_a_flood_of_searches_is_refused(search, monkeypatch):
    monkeypatch.setattr(search_module, "MAX_WAITING_SEARCHES", 2)
    results = await asyncio.gather(*(search.find("x") for _ in range(3)), return_exceptions=True)
    assert [isinstance(it, Overloaded) for it in results] == [False, False, True]
    assert "2 searches are waiting" in str(results[-1])
    assert names(await search.find("x")) == []


def test_heavy_libraries_load_only_when_used():
    script = """
import asyncio, sys
from sova.directory.search import Search
search = Search()
assert "numpy" not in sys.modules
asyncio.run(search.find("anything"))
assert not {"onnxruntime", "tokenizers", "huggingface_hub"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
