"""Images are pushed by skopeo to a real registry, and read from there."""

import json

import pytest

from sova.discovery.images import labels
from sova.net.tls import ClientTls
from tests.discovery.test_images import CARD, card, found, names, own, refusal
from tests.peers.discovering import survey
from tests.peers.images import Front, Layout, Registry, skopeo, umoci_image


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with Registry(folder) as it:
        it.layout = umoci_image(folder / "layout", labels={labels.DESCRIPTION: json.dumps(CARD)})
        it.image = it.push(it.layout, "team/triage:latest")
        it.about = json.loads(skopeo("inspect", "--tls-verify=false", f"docker://{it.image}"))
        yield it


@pytest.fixture
async def front(registry):
    async with Front(registry) as it:
        it.image = f"{it.host}/team/triage"
        yield it


async def test_an_image_is_read_by_tag_or_digest_in_either_schema(registry):
    pinned = f"{registry.host}/team/triage@{registry.about['Digest']}"
    older = registry.push(registry.layout, "team/triage:docker", "--format", "v2s2")
    for image, proofs in ((registry.image, set()), (older, set()), (pinned, {"digest"})):
        [seen] = (await survey(image)).seen
        assert (json.loads(seen.sighting.description.original), seen.sighting.proofs) == (CARD, proofs)
        assert (seen.mechanism, seen.sighting.where) == ("image", image)


@pytest.mark.parametrize("schema", ["oci", "v2s2"])
async def test_an_index_is_followed_to_one_platform(registry, tmp_path, schema):
    made = Layout(tmp_path / "layout")
    layout = made.tag(one=made.index(made.image(own("arm"), "arm64"), made.image({labels.MCP_NAME: "com.example/amd"})))
    image = registry.push(layout, f"team/both:{schema}", "--format", schema)
    assert [(it.name, it.packages[0].name) for it in await found(image)] == [("com.example/amd", image)]
    assert await names(image, platform="linux/arm64") == ["arm"]


async def test_an_ai_catalog_is_unpacked(registry, tmp_path):
    made = Layout(tmp_path / "layout")

    def entry(name, kind, document):
        config = made.put({"name": name.title(), "description": "From the config."}, "application/vnd.example+json")
        notes = {"ai-catalog.identifier": f"urn:air:example.com:agent:{name}"}
        return made.manifest(config, [made.put(document, kind)], artifactType=kind) | {"annotations": notes}

    server = {"name": "com.example/dice", "remotes": [{"type": "streamable-http", "url": "https://dice.example/mcp"}]}
    suite = made.index(entry("dice", "application/mcp-server-card+json", server), entry("data", "text/csv", "a,b"))
    agent = entry("books", "application/a2a-agent-card+json", card("b", url="https://books.example"))
    layout = made.tag(one=made.index(agent, suite, artifactType="application/ai-catalog+json"))
    for place in (layout, registry.upload(made, "team/catalog")):
        assert [(it.name, it.identifier, it.interfaces[0].url) for it in await found(place)] == [
            ("Books", "urn:air:example.com:agent:books", "https://books.example"),
            ("Dice", "urn:air:example.com:agent:dice", "https://dice.example/mcp"),
        ]


async def test_a_token_is_asked_for_once_and_shown_only_to_the_registry(registry, front):
    front.password = "sesame"
    assert await names(front.image, username="ada", password="sesame") == [CARD["name"]]
    assert [path for path, _ in front.asked["tokens"]] == ["/token?service=front&scope=repository:team/triage:pull"]
    assert [shown for _, shown in front.asked["front"]] == [None, "Bearer pull-token", "Bearer pull-token"]
    [(path, shown)] = front.asked["storage"]
    assert shown is None
    assert path.rpartition("/")[2] not in registry.about["Layers"]


async def test_a_public_image_needs_no_password_and_a_private_one_says_so(front):
    assert await names(front.image) == [CARD["name"]]
    front.password = "sesame"
    assert "if the image is private, give `username`" in await refusal(front.image)
    assert "check `username`" in await refusal(front.image, username="ada", password="wrong")
    front.scheme = "Basic"
    assert await names(front.image, username="ada", password="sesame") == [CARD["name"]]
    assert {shown for _, shown in front.asked["storage"]} == {None}


async def test_a_password_goes_to_no_host_that_the_registry_alone_names(front):
    await front.listen("tokens", "127.0.0.2")
    assert "give it as `token_server`" in await refusal(front.image, username="ada", password="sesame")
    assert front.asked["tokens"] == []
    assert await names(front.image) == [CARD["name"]]


async def test_a_token_cannot_add_a_header(front):
    front.token = "a\r\nX-More: b"
    assert "gave no token" in await refusal(front.image)


@pytest.mark.parametrize("part", ["/manifests/", "/blobs/"])
async def test_what_was_changed_on_the_way_is_refused(registry, front, part):
    front.alter = lambda path, body: body + b" " if part in path else body
    for image in (front.image, f"{front.image}@{registry.about['Digest']}"):
        assert "does not have that digest" in await refusal(image)


async def test_tls_is_a_proof(registry, authority):
    async with Front(registry, authority.server()) as front:
        front.urls["storage"] = front.urls["front"].replace("127.0.0.1", "storage.invalid")
        tls = ClientTls.read({"ca": authority.file})
        findings = await survey(f"{front.host}/team/triage", tls=tls)
        assert [it.text for it in findings.problems] == ["its name does not resolve"]
        front.redirects = False
        [seen] = (await survey(f"{front.host}/team/triage", tls=tls)).seen
        assert seen.sighting.proofs == {"tls"}


async def test_a_mistake_in_the_name_is_explained(registry):
    assert "no such image" in await refusal(f"{registry.host}/team/absent")
    for image in ("team/agent:1", "agent:v1", f"{registry.host}/team/../v2"):
        assert "name an image with its registry" in await refusal(image)
    options = {"username": "ada", "password": "sesame", "plain_http": True}
    assert "only over TLS" in await refusal("registry.invalid/team/agent", **options)


def test_the_command_reads_an_image_wherever_it_is(cli, registry):
    for target in (registry.image, registry.layout):
        outcome = cli("discover", target, "--json").json
        assert ([it["title"] for it in outcome["agents"]], outcome["problems"]) == ([CARD["name"]], [])
