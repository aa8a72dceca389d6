import pytest

from sova.directory.search import Filter, Near
from sova.directory.search.index import Index
from sova.model.description import Facts, Interface, Location, Provider, Skill
from tests.search.agents import entry, names

BERLIN = {
    "interfaces": [Interface(protocol="mcp")],
    "provider": Provider("Acme"),
    "tags": ["Health"],
    "input_modes": ["image/png"],
    "skills": [Skill(tags=["ct"], output_modes=["application/json; charset=utf-8"])],
    "facts": Facts({"gpu": 2, "memory": 0.1}, Location("eu-west", "DE", 52.52, 13.40)),
}
FIJI = {
    "interfaces": [Interface(protocol="a2a")],
    "tags": ["health"],
    "input_modes": ["image/*", "text"],
    "output_modes": ["*/*"],
}
FIJI_FACTS = Facts({"gpu": 0, "beds": 4}, Location(latitude=-16.8, longitude=179.9))


@pytest.mark.parametrize(
    ("only", "expected"),
    [
        (Filter(), "bare berlin fiji"),
        (Filter(visibility=["public", "federated"]), "fiji"),
        (Filter(visibility=[]), ""),
        (Filter(protocols=["MCP"]), "berlin"),
        (Filter(protocols=["mcp", "a2a"]), "berlin fiji"),
        (Filter(tags=["health"]), "berlin fiji"),
        (Filter(tags=["health", "ct"]), "berlin"),
        (Filter(provider="acme"), "berlin"),
        (Filter(inputs=["image/png"]), "berlin fiji"),
        (Filter(inputs=["image/jpeg"]), "fiji"),
        (Filter(inputs=["image/*"]), "berlin fiji"),
        (Filter(inputs=["image/png", "text/plain"]), "fiji"),
        (Filter(outputs=["application/json"]), "berlin fiji"),
        (Filter(outputs=["audio/wav"]), "fiji"),
        (Filter(resources={"gpu": 0}), "berlin fiji"),
        (Filter(resources={"gpu": 2, "memory": 0.1}), "berlin"),
        (Filter(resources={"beds": 5}), ""),
        (Filter(region="EU-West", country="de"), "berlin"),
        (Filter(near=Near(52.52, 13.40, 0)), "berlin"),
        (Filter(near=Near(48.86, 2.35, 900)), "berlin"),
        (Filter(near=Near(48.86, 2.35, 850)), ""),
        (Filter(near=Near(-16.8, -179.9, 50)), "fiji"),
    ],
)
@pytest.mark.parametrize("need", ["scans", ""])
def test_a_filter_keeps_those_that_meet_it(need, only, expected):
    index = Index()
    assert names(index.find(need, only)) == []
    index.put(entry("bare", "Reads scans."))
    index.put(entry("hidden", "Reads scans.", described=BERLIN, hidden=True))
    index.put(entry("berlin", "Reads scans.", described=BERLIN))
    index.put(entry("fiji", "Reads scans.", described=FIJI, facts=FIJI_FACTS, visibility="public"))
    assert sorted(names(index.find(need, only))) == expected.split()
