"""Docker and Kubernetes are mocks on sockets of the tests' own."""

import asyncio
import json
import tempfile
from contextlib import aclosing, asynccontextmanager

import pytest
from yarl import URL

from sova.discovery import mechanism
from sova.discovery.crawler import Crawler
from sova.discovery.merging import Hand, merge
from sova.discovery.runtimes import docker, kubernetes, runtime
from sova.discovery.survey import Limits, Survey
from sova.discovery.target import Target
from sova.net.client import Client, Route
from tests.calls.harness import Resolver
from tests.directory.desk import LOOPBACK
from tests.operations.calls import KEY, eventually, state
from tests.peers.discovering import survey
from tests.peers.processes import PATIENCE
from tests.peers.runtimes import Cluster, Engine, pod, service
from tests.peers.website import HANG

A2A = {"org.agntcy/discover": "true", "org.agntcy/agent-type": "a2a"}
MARKED = {"sova.discover": "true"}
CARD_PATH = "/.well-known/agent-card.json"


def card(name, url="http://localhost:9000/rpc"):
    return {"name": name, "url": url, "skills": [{"id": "work"}]}


def own(*arguments):
    return {"sova.description": json.dumps(card(*arguments))}


@pytest.fixture(autouse=True)
def no_real_runtime(monkeypatch, tmp_path):
    monkeypatch.setattr(docker, "DEFAULT_SOCKET", str(tmp_path / "default.sock"))
    for name in ("DOCKER_HOST", "KUBERNETES_SERVICE_HOST"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(runtime, "RECONNECT", 0.02)
    monkeypatch.setattr(runtime, "SETTLE", 0.02)
    monkeypatch.setattr(runtime, "SECOND_LOOKS", ())


@pytest.fixture
async def engine():
    with tempfile.TemporaryDirectory() as folder:  # A socket's path must be short.
        async with Engine(f"{folder}/engine.sock") as it:
            yield it


@pytest.fixture
async def cluster(tmp_path):
    async with Cluster(tmp_path) as it:
        yield it


async def look(target, options=None):
    return await survey(target, options={target.partition(":")[0]: options})


async def endpoints(target, options=None):
    findings = await look(target, options)
    assert findings.problems == []
    return {it.sighting.where: [way.url for way in it.sighting.description.interfaces] for it in findings.seen}


async def problems(target, options=None):
    return [it.text for it in (await look(target, options)).problems]


@pytest.mark.parametrize(
    ("labels", "ports", "networks", "expected"),
    [
        (own("a"), {9000: 32768}, None, ["http://127.0.0.1:32768/rpc"]),
        (own("a"), {80: 1080, 9000: None}, None, ["http://127.0.0.2:9000/rpc"]),
        (own("a"), {80: 1080, 7000: 9000}, None, ["http://127.0.0.1:9000/rpc"]),
        (own("a"), {}, None, ["http://127.0.0.2:9000/rpc"]),
        (own("a"), {}, {"host": ""}, ["http://127.0.0.1:9000/rpc"]),
        (own("a"), {}, {"none": ""}, []),
        (own("a", "https://public.example/a?x=1"), {80: None, 7000: 1070}, None, ["http://127.0.0.1:1070/a?x=1"]),
        (own("a", "https://public.example/a"), {}, None, ["https://public.example/a"]),
        (
            own("a") | {"sova.port": "80", "sova.scheme": "https"},
            {80: 1080, 9000: 1},
            None,
            ["https://127.0.0.1:1080/rpc"],
        ),
        (own("a", "") | A2A, {80: 1080}, None, ["http://127.0.0.1:1080/"]),
        (own("a", "") | {"org.agntcy/agent-type": "mcp"}, {80: 1080}, None, ["http://127.0.0.1:1080/mcp"]),
        (MARKED | {"io.modelcontextprotocol.server.name": "a.b/c"}, {}, None, []),
        (MARKED | {"org.agntcy/agent-record": "books:v1"}, {80: 1080}, None, ["http://127.0.0.1:1080/"]),
    ],
)
async def test_a_container_is_seen_where_it_can_be_reached(engine, labels, ports, networks, expected):
    engine.run("my_agent", labels, ports, networks)
    assert await endpoints(engine.target) == {"docker:my_agent": expected}


async def test_grpc_is_kept_only_at_its_own_port(engine):
    ways = [
        {"url": "http://0.0.0.0:9000", "protocolBinding": "JSONRPC"},
        {"url": "[::]:9001", "protocolBinding": "GRPC"},
    ]
    labels = {"sova.description": json.dumps({"name": "a", "supportedInterfaces": ways})}
    engine.run("a", labels, {9000: 1090, 9001: 1091})
    engine.run("b", labels, {9000: 2090}, {"none": ""})
    assert await endpoints(engine.target) == {
        "docker:a": ["http://127.0.0.1:1090/", "http://127.0.0.1:1091"],
        "docker:b": ["http://127.0.0.1:2090/"],
    }


async def test_only_marked_containers_that_run_are_seen(engine):
    engine.run("database", {"org.opencontainers.image.title": "database"}, {5432: None})
    engine.run("hidden", own("hidden") | A2A | {"sova.discover": "false"})
    for name in ("paused", "seen"):
        engine.run(name, own(name))
    engine.happen("paused", "pause")
    assert list(await endpoints(engine.target)) == ["docker:seen"]
    assert {it.method for it in engine.asked} == {"GET"}


async def test_from_a_container_the_shared_network_is_used(engine):
    engine.run("near", own("near"), {9000: 1090}, {"a": "127.0.0.3", "shared": "127.0.0.4"})
    engine.run("far", own("far"), {9000: 2090})
    assert await endpoints(engine.target, {"network": "shared"}) == {"docker:near": ["http://127.0.0.4:9000/rpc"]}


@pytest.mark.parametrize("path", [CARD_PATH, "/.well-known/card.json"])
async def test_a_container_with_no_description_is_asked_for_its_card(engine, websites, path):
    other, agent = websites(), websites({path: card("a", "http://its-own-name:7000/rpc")})
    engine.run("a", A2A, {80: other.server_port, 9000: agent.server_port})
    assert await endpoints(engine.target) == {"docker:a": [f"{agent.url}/rpc"]}


async def test_asking_for_a_card_passes_the_egress_policy(engine, website):
    engine.run("a", A2A, {9000: website.server_port})
    client = Client(resolver=Resolver())
    findings = await Survey(Crawler(client, Route()), Limits()).run(Target.parse(engine.target))
    await client.close()
    assert ["egress.allow" in it.text for it in findings.problems] == [True]
    assert website.asked == []


async def test_a_broken_container_is_named_and_holds_up_no_other(engine, websites, monkeypatch):
    monkeypatch.setattr(runtime, "CARD_PATIENCE", 0.2)
    engine.run("slow", A2A, {9000: websites({CARD_PATH: HANG}).server_port})
    engine.run("garbled", {"sova.description": "{"})
    engine.run("portless", A2A)
    engine.run("mistyped", own("a") | {"sova.port": "80@elsewhere"})
    engine.run("good", own("good"))
    findings = await look(engine.target)
    [seen], told = findings.seen, {it.where.removeprefix("docker://"): it.text for it in findings.problems}
    expected = {"slow": "0.2 seconds", "garbled": "sova.description", "portless": "no port", "mistyped": "sova.port"}
    assert {name: expected[name] in text for name, text in told.items()} == dict.fromkeys(expected, True)
    assert not findings.unfinished.intersection(seen.trail)


async def test_the_socket_is_the_one_named_or_the_environments_or_the_usual_one(engine, monkeypatch):
    engine.run("a", own("a"))
    assert await problems("docker:") == [
        f"Docker cannot be reached at {docker.DEFAULT_SOCKET}: No such file or directory"
    ]
    assert list(await endpoints(f"docker://{engine.socket}")) == ["docker:a"]
    monkeypatch.setenv("DOCKER_HOST", f"unix://{engine.socket}")
    assert list(await endpoints("docker:")) == ["docker:a"]
    monkeypatch.setenv("DOCKER_HOST", "tcp://docker.invalid:2375")
    assert "only through a Unix socket" in (await problems("docker:"))[0]


async def test_an_engine_that_fails_is_no_empty_list(engine, monkeypatch):
    engine.containers["odd"] = {"State": "running"}
    assert await problems(engine.target) == ["the answer is not one that Docker gives"]
    monkeypatch.setattr(runtime, "MAX_LIST_BYTES", 10)
    assert "longer than" in (await problems(engine.target))[0]
    engine.status = 500
    assert await problems(engine.target) == ["Docker answered with HTTP status 500"]


async def test_pods_and_services_are_seen_where_they_can_be_reached(cluster, website, monkeypatch):
    monkeypatch.setattr(kubernetes, "PAGE", 2)
    website.pages[CARD_PATH] = card("asked")
    leaving = pod("leaving", MARKED, own("leaving"))
    leaving["metadata"]["deletionTimestamp"] = "2027-01-01T00:00:00Z"
    for it in (
        pod("asked", A2A | MARKED, ports=[website.server_port]),
        pod("starting", MARKED, own("starting"), ready=False),
        leaving,
        pod("unmarked", {}, own("unmarked")),
        pod("six", MARKED, own("six"), ip="::1"),
        pod("far", MARKED, own("far"), namespace="other"),
        service("front", MARKED, own("front"), ports={81: "metrics", 80: 9000}, ip="127.0.0.9"),
        service("headless", A2A, own("headless"), ports={80: 9000}, ip="None"),
    ):
        cluster.apply(it)
    near = {
        "kubernetes:agents/pods/asked": [f"{website.url}/rpc"],
        "kubernetes:agents/pods/six": ["http://[::1]:9000/rpc"],
        "kubernetes:agents/services/front": ["http://127.0.0.9:80/rpc"],
        "kubernetes:agents/services/headless": ["http://headless.agents.svc:9000/rpc"],
    }
    far = {"kubernetes:other/pods/far": ["http://127.0.0.1:9000/rpc"]}
    assert await endpoints("kubernetes:agents", cluster.options) == near
    assert await endpoints("kubernetes:", cluster.options | {"namespace": "other"}) == far
    assert await endpoints("kubernetes:*", cluster.options) == near | far
    assert [headers["Authorization"] for _, headers in website.asked if "Authorization" in headers] == []


async def test_a_cluster_that_refuses_says_what_it_needs(cluster):
    assert "give `server`" in (await problems("kubernetes:agents"))[0]
    assert "expected a name" in (await problems("kubernetes:a/../secrets", cluster.options))[0]
    assert "does not accept Sova's token" in (await problems("kubernetes:a", cluster.options | {"token": "old"}))[0]
    cluster.status = 403
    assert "`list` and `watch`" in (await problems("kubernetes:agents", cluster.options))[0]


@asynccontextmanager
async def watching(target, options=None):
    """Gives the names that each look saw, as a source would take them."""
    it, client, looks = mechanism.load(target.partition(":")[0]), Client(resolver=Resolver()), []

    async def follow():
        changes = it.changes(Target.parse(target), Crawler(client, Route()), it.Finding.read(options))
        async with aclosing(changes):
            async for _ in changes:
                looks.append({seen.sighting.description.name for seen in (await look(target, options)).seen})

    task = asyncio.create_task(follow())
    try:
        await eventually(lambda: looks)
        yield looks
    finally:
        task.cancel()
        await asyncio.wait([task], timeout=PATIENCE)
        await client.close()
    assert task.cancelled()


async def test_docker_is_followed_across_a_break(engine, caplog):
    async with watching(engine.target) as looks:
        engine.run("a", own("a"))
        await eventually(lambda: looks[-1] == {"a"})
        engine.status, before = 500, len(engine.asked)
        engine.cut()
        engine.run("b", own("b"))
        await eventually(lambda: len(engine.asked) > before + 3)
        engine.status = None
        await eventually(lambda: looks[-1] == {"a", "b"})
        engine.happen("a", "die")
        await eventually(lambda: looks[-1] == {"b"})
    await eventually(lambda: not engine.watchers)
    assert caplog.text.count("HTTP status 500") == 1


async def test_only_events_that_matter_ask_for_a_look(engine):
    async with aclosing(docker._events(engine.socket, "shared")) as events:
        await anext(events)
        engine.run("database", {})
        for name in ("other", "shared"):
            engine.tell({"Type": "network", "Action": "connect", "Actor": {"Attributes": {"name": name}}})
        engine.run("a", own("a"))
        engine.tell({"Type": "container", "Action": "die", "Actor": "of no known shape, which ends the watch"})
        await anext(events)
        await anext(events)
        with pytest.raises(runtime.Unreachable):
            await anext(events)


async def test_an_agent_that_listens_late_is_found_with_no_event(engine, website, monkeypatch):
    monkeypatch.setattr(runtime, "SECOND_LOOKS", (0.05,) * 500)
    engine.run("a", A2A, {9000: website.server_port})
    async with watching(engine.target) as looks:
        assert looks[-1] == set()
        website.pages[CARD_PATH] = card("a")
        await eventually(lambda: looks[-1] == {"a"})


async def test_kubernetes_is_followed_across_a_break_and_a_new_token(cluster, tmp_path):
    (token := tmp_path / "token").write_text(cluster.token)
    async with watching("kubernetes:agents", cluster.options | {"token": None, "token_file": str(token)}) as looks:
        cluster.apply(pod("a", MARKED, own("a")))
        await eventually(lambda: looks[-1] == {"a"})
        cluster.cut()
        cluster.token = "a-new-token"
        token.write_text(cluster.token)
        cluster.delete("a")
        await eventually(lambda: looks[-1] == set() and len(cluster.watchers) == 4)
        cluster.apply(service("b", A2A, own("b"), ports={80: 9000}, ip="127.0.0.9"))
        await eventually(lambda: looks[-1] == {"b"})
    await eventually(lambda: not cluster.watchers)


async def test_a_silent_watch_is_replaced(engine, monkeypatch):
    monkeypatch.setattr(runtime, "RENEW_AFTER", 0.2)
    async with watching(engine.target) as looks:
        engine.tell = lambda event: None
        engine.run("a", own("a"))
        await eventually(lambda: looks[-1] == {"a"})


async def test_an_endless_event_is_refused():
    async def endless():
        return bytes(1 << 20)

    with pytest.raises(runtime.Unreachable, match="longer than"):
        await anext(runtime.lines(endless))


async def test_a_container_named_after_a_domain_does_not_speak_for_it(engine):
    engine.run("hotel.example", own("a", "https://hotel.example/a2a"))
    assert [it.hand for it in merge((await look(engine.target)).seen)] == [Hand.HEARSAY]


async def listed(desk, *names):
    async with asyncio.timeout(PATIENCE):
        while sorted(await desk.names(desk.admin)) != list(names):
            await asyncio.sleep(0.02)


async def test_a_node_follows_docker_and_calls_what_it_finds(start, engine, mock):
    engine.run("garbled", {"sova.description": "{"})
    async with start(sources={"docker": {"target": engine.target, "accept": True}}, egress=LOOPBACK) as desk:
        await eventually(lambda: engine.watchers)
        port = URL(mock.url).port
        engine.run("echo", {"sova.description": json.dumps(mock.card).replace(f":{port}", ":9000")}, {9000: port})
        await listed(desk, "mock")
        assert state(await desk.send("mock", KEY)) == "COMPLETED"
        engine.happen("echo", "die")
        await listed(desk)
    await eventually(lambda: not engine.watchers)


async def test_a_node_follows_kubernetes_and_calls_what_it_finds(start, cluster, mock):
    source = {"target": "kubernetes:agents", "options": {"kubernetes": cluster.options}, "accept": True}
    async with start(sources={"cluster": source}, egress=LOOPBACK) as desk:
        await eventually(lambda: len(cluster.watchers) == 4)
        cluster.apply(pod("echo", A2A, ports=[URL(mock.url).port]))
        await listed(desk, "mock")
        assert state(await desk.send("mock", KEY)) == "COMPLETED"
        cluster.delete("echo")
        await listed(desk)
