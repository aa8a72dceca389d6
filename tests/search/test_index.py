import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from sova.directory.search import Filter, postings, ranking
from sova.directory.search.index import Index
from sova.directory.search.rows import top
from sova.model.description import Facts, Skill
from sova.model.errors import InvalidParams
from tests.search.agents import TRANSLATOR, TRAVEL, WEATHER, entry, names


def index_of(*entries, model=None):
    index = Index(model)
    for it in entries:
        index.put(it)
    return index


def test_without_a_model_it_searches_by_keyword_and_says_so():
    index = index_of(WEATHER, TRANSLATOR)
    assert names(index.find("Translating a letter")) == ["translator"]
    assert names(index.find("will it rain?")) == []
    assert index.find("anything").mode == "keyword"


@pytest.mark.parametrize("others", [(), (TRANSLATOR,), (TRANSLATOR, TRAVEL)])
def test_a_few_agents_are_found_by_meaning_and_not_by_nonsense(model, others):
    index = index_of(WEATHER, *others, model=model)
    results = index.find("will it rain tomorrow?")
    assert (results.mode, names(results)[0]) == ("hybrid", "weather")
    for need in ("asdfghjkl", "?!", "the of and", "sharpen a chainsaw"):
        assert names(index.find(need)) == []


def test_one_skill_among_many_is_found_by_meaning(model):
    skills = [Skill(name=f"ledger{n}", description="Posts invoices to the general ledger. " * 3) for n in range(20)]
    skills.append(Skill(name="forecast", description="Gives the weather for a city."))
    office = entry("office", "Back office.", described={"skills": skills})
    assert names(index_of(office, TRANSLATOR, model=model).find("will it rain?"))[0] == "office"


def test_an_agent_is_found_by_a_name_that_means_nothing(model):
    assert names(index_of(replace(WEATHER, name="zq7x"), TRAVEL, model=model).find("zq7x")) == ["zq7x"]


@pytest.mark.parametrize(
    ("text", "need"),
    [
        ("查询城市天气预报", "天气"),
        ("東京の天気予報を調べます", "天気予報"),
        ("날씨를 알려줍니다", "날씨"),
        ("พยากรณ์อากาศวันนี้", "อากาศ"),
        ("मौसम की जानकारी", "मौसम"),
        ("Прогноз погоды", "ПРОГНОЗ"),
        ("توقعات الطقس", "الطقس"),
        ("Prévisions météo", "meteo"),
        ("getStockPrice", "stock prices"),
        ("YouTube", "youtube"),
    ],
)
def test_words_are_found_in_any_script(model, text, need):
    for it in (None, model):
        assert names(index_of(entry("it", text), TRAVEL, model=it).find(need))[0] == "it"


@pytest.mark.parametrize("need", ['flights AND -hotels "', "name:flights^9 (", "NOT flights*", "flights \ud800\0"])
def test_a_need_has_no_syntax(model, need):
    assert names(index_of(TRAVEL, WEATHER, model=model).find(need))[0] == "travel"


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.text(st.characters()), st.text(st.characters()))
def test_no_text_breaks_it(model, text, need):
    index_of(entry("it", text, described={"tags": [text]}), model=model).find(need, Filter(tags=[text]))


@pytest.mark.parametrize(
    "search", [{"need": "a" * 2001}, {"need": "a", "limit": 0}, {"need": "a", "only": Filter(tags=["a"] * 33)}]
)
def test_an_unreasonable_search_is_refused(search):
    with pytest.raises(InvalidParams):
        Index().find(**search)


def test_vectors_are_made_again_only_when_the_text_or_the_model_changes(model, monkeypatch):
    stored = replace(WEATHER, vectors=Index(model).put(WEATHER))
    assert Index(model).put(replace(TRAVEL, vectors=stored.vectors)) == Index(model).put(TRAVEL)
    for damaged in (stored.vectors[:-1], bytes(8) + stored.vectors[8:]):
        assert Index(model).put(replace(WEATHER, vectors=damaged)) == stored.vectors
    monkeypatch.setattr(model, "embed", None)
    assert Index(model).put(replace(stored, facts=Facts(load=1), visibility="public")) == stored.vectors


def test_filters_apply_before_the_cut(model, monkeypatch):
    monkeypatch.setattr(ranking, "CANDIDATES", 5)
    better = replace(WEATHER, vectors=Index(model).put(WEATHER))
    crowd = [replace(better, name=f"w{n}") for n in range(200)]
    visible = [replace(TRAVEL, name=f"t{n}", visibility="public") for n in range(20)]
    index = index_of(*crowd, *visible, entry("rain", "Measures rainfall.", visibility="public"), model=model)
    assert names(index.find("weather forecasts", Filter(visibility=["public"]), 1)) == ["rain"]


def test_after_any_changes_it_answers_as_a_new_index_would(monkeypatch):
    monkeypatch.setattr(postings, "MAX_SEGMENT", 64)
    chance, words = random.Random(0), [f"word{n}" for n in range(12)]
    index, entries = Index(), {}
    for step in range(1500):
        name = f"agent{chance.randrange(40)}"
        facts = Facts(dict.fromkeys(chance.sample(words[:3], chance.randrange(4)), 1))
        if chance.random() < 0.5:
            text, tags = " ".join(chance.choices(words, k=5)), chance.sample(words[:3], 2)
            entries[name] = entry(name, text, described={"tags": tags}, facts=facts)
            index.put(entries[name])
        elif chance.random() < 0.5:
            entries.pop(name, None)
            index.remove(name)
        elif name in entries:
            entries[name].facts, entries[name].hidden = facts, chance.random() < 0.3
            index.set_facts(name, facts)
            index.set_hidden(name, entries[name].hidden)
        if step % 50 == 0:
            search = " ".join(chance.sample(words, 3)), Filter(tags=["word0"], resources={"word1": 1}), 100
            changed, new = (it.find(*search).hits for it in (index, index_of(*entries.values())))
            assert {it.name: it.relevance for it in changed} == {it.name: it.relevance for it in new}


@pytest.mark.parametrize("size", [0, 5, 11, 50_000])
def test_the_cut_keeps_the_highest(size):
    scores = np.random.default_rng(0).integers(-500, 500, size).astype(np.float32)
    assert sorted(scores[top(scores, 10)]) == sorted(scores[scores > 0])[-10:]
