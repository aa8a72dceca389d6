import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from sova import formats
from sova.model import json
from sova.model.description import Description, Facts, Interface, Skill
from tests.formats import official
from tests.formats.samples import CARD, SAMPLES, URL, one, read
from tests.wire.test_untidy_input import junk, spoiled
from tests.wire.values import documents, plain, seeded

NAMES = formats.names()
READ_AS = {"a2a-0.3": "a2a", "ard": "ai-catalog"}
FIELDS = sorted({key for it in SAMPLES.values() for key in it} | {"$ref", "data", "facts", "url", "type", "tools"})


@pytest.mark.parametrize("target", NAMES)
def test_every_format_converts_to_every_other(target):
    for sample in SAMPLES.values():
        written = formats.write(one(sample), target)
        official.check(target, written.document)
        assert one(written.document).format == READ_AS.get(target, target)


@pytest.mark.parametrize("name", ["a2a", "mcp", "mcp-card", "agent-directory", "aconp"])
def test_a_tidy_document_loses_nothing_in_its_own_format(name):
    assert formats.write(one(SAMPLES[name]), name).lost == []


def test_losses_and_inventions_are_named():
    card = CARD | {"description": "Translates. " * 20, "motto": "Hi", "signatures": [{"signature": "x"}]}
    _, lost, added = formats.write(one(card), "mcp")
    assert {
        "description: cut to 100 characters",
        f"interfaces: {URL}",
        "skills: translate",
        'motto: "Hi"',
        "signatures (in the original only)",
    } <= set(lost)
    assert added == ['identifier: "example.lingo-ltd/lingo"']
    assert "skills[].input_schema: in 1 of 1" in formats.write(one(SAMPLES["openapi"]), "a2a").lost


@pytest.mark.parametrize(
    ("sample", "key", "required", "is_lost"),
    [
        ("a2a", "securityRequirements", [{"schemes": {"key": {"list": []}}}], False),
        ("a2a", "securityRequirements", [{"schemes": {"key": {"list": ["read"]}}}], True),
        ("a2a", "security", [{"key": [], "other": []}], True),
        ("openapi", "security", [{"key": []}, {"other": []}], False),
        ("openapi", "security", [{"key": ["read"]}], True),
        ("wot", "security", ["key", "other"], True),
    ],
)
def test_scopes_and_schemes_that_go_together_are_reported_lost(sample, key, required, is_lost):
    lost = formats.write(one(SAMPLES[sample] | {key: required}), "a2a").lost
    assert (f"{key} (in the original only)" in lost) is is_lost


@pytest.mark.parametrize("flow", ["clientCredentials", "authorizationCode"])
def test_no_oauth_flow_is_passed_off_as_another(flow):
    flows = {flow: {"tokenUrl": URL, "scopes": {}}}
    card = CARD | {"securitySchemes": {"o": {"type": "oauth2", "flows": flows}}}
    document, lost, _ = formats.write(one(card), "openapi")
    assert document["components"]["securitySchemes"]["oauth2"]["flows"] == ({} if flow in str(lost) else flows)


LONG, MANY = "x" * 50_000, range(200)
NESTED = {f"s{n}": {"allOf": [{"$ref": f"#/$defs/s{n + 1}"}] * 4} for n in range(7)}
REPEATING = {
    "adp": {"agent_discovery_version": "0.1", "domain": LONG, "services": [{"name": "a"} for _ in MANY]},
    "capif": {"apiName": LONG, "aefProfiles": [{"interfaceDescriptions": [{"fqdn": f"h{it}"} for it in MANY]}]},
    "wot": SAMPLES["wot"]
    | {"uriVariables": {"v": {"title": LONG}}, "actions": {f"a{it}": {"forms": [{"href": "{v}"}]} for it in MANY}},
    "openapi": SAMPLES["openapi"]
    | {"servers": [{"url": f"{it}" + "{v}" * 600, "variables": {"v": {"default": LONG[:200]}}} for it in MANY]},
    "mcp": {"name": "a", "tools": [{"name": "a", "inputSchema": {"$defs": NESTED, "$ref": "#/$defs/s0"}}] * 30},
}


@pytest.mark.parametrize("name", REPEATING)
def test_what_a_document_says_once_is_not_repeated_without_bound(name):
    found = read(REPEATING[name])
    assert len(json.encode([found, formats.named("openapi").write(found[0])])) < 2_000_000


def test_an_endpoint_is_never_passed_off_as_another_protocol():
    card = formats.write(one(SAMPLES["mcp"]), "a2a").document
    assert card["supportedInterfaces"][0]["protocolBinding"] == "urn:sova:protocol:mcp:streamable-http"
    assert one(card).interfaces == [Interface(URL, "mcp", "streamable-http")]
    assert "remotes" not in formats.write(one(CARD), "mcp").document


@pytest.mark.parametrize("target", ["a2a", "wot", "aidip", "agent-directory"])
def test_a_required_endpoint_that_is_unknown_is_a_placeholder(target):
    document, _, added = formats.write(Description("Lingo", skills=[Skill("translate")]), target)
    assert any("placeholder https://agent.invalid/" in note for note in added)
    assert one(document).interfaces == ()


@pytest.mark.parametrize(
    ("skill", "expected"),
    [
        (Skill(name="Translate documents"), "language_processing/language_translation"),
        (Skill("language_processing/language_translation/translation"), 104),
        (Skill("runSqlQuery"), "data_engineering_analytics/databases"),
        (Skill(name="Frobnicate"), "tool_use_automation/workflow_automation"),
    ],
)
def test_skills_are_placed_in_the_oasf_taxonomy(skill, expected):
    [placed] = formats.write(Description("Agent", skills=[skill]), "oasf").document["skills"]
    assert expected in placed.values()


@pytest.mark.parametrize("target", [it for it in NAMES if it != "api-catalog"])
def test_facts_survive(target):
    facts = Facts.read({"resources": {"gpu": 2}, "location": {"country": "DE"}, "cost": {"amount": 0}, "load": 0})
    assert one(formats.write(replace(one(CARD), facts=facts), target).document).facts == facts


@pytest.mark.parametrize("target", NAMES)
def test_several_agents_make_one_value(target):
    written = [formats.write(one(CARD | {"name": name}), target).document for name in ("one", "two")]
    assert len(read(formats.gathered(written, target))) == 2


words = st.text(min_size=1, max_size=8).filter(lambda it: it == it.strip())


@seeded(40)
@given(words, words, st.lists(words, min_size=1, max_size=3, unique=True))
def test_what_is_not_reported_lost_comes_back(name, about, ids):
    source = Description(name, about, "1", skills=[Skill(it, it, about) for it in ids], tags=ids)
    for target in NAMES:
        document, lost, _ = formats.write(source, target)
        again, paths = one(document), {note.partition(":")[0] for note in lost}
        for field in ("name", "description", "version"):
            assert (getattr(again, field) == getattr(source, field)) == (field not in paths)
        assert paths & {"skills", "skills[].id"} or {it.id for it in again.skills} >= set(ids)
        assert ("tags" in paths) != (set(again.tags) >= set(ids))


@seeded(250)
@given(spoiled(list(SAMPLES.values()), FIELDS) | st.dictionaries(st.sampled_from(FIELDS), junk) | documents())
def test_any_json_is_read_or_refused_and_what_is_read_can_be_stored_and_written(document):
    try:
        found = read(document)
    except formats.Unusable as error:
        assert 0 < len(str(error)) < 1000
        return
    for it in found:
        assert it.name.strip()
        assert plain(json.decoder(Description).decode(json.encode(it))) == plain(it)
        for target in NAMES:
            assert read(formats.write(it, target).document)
        assert read(formats.write(it.shown(), "a2a").document)


@seeded(300)
@given(st.text("ab:-&*<[]{}!|>'\"#%?, \n\t\\01.", max_size=30).map(str.encode) | st.binary(max_size=20))
def test_any_bytes_are_read_or_refused(data):
    try:
        assert formats.read(b"name: a\ndescription: b\nskills: " + data)[0].name
    except formats.Unusable as error:
        assert str(error)
