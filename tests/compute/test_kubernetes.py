"""A Deployment whose API is tests/peers/kubernetes.py, and whose Service is a scripted agent."""

import pytest

from sova.infrastructure.compute import settings
from tests.calls.harness import Refused, state, until
from tests.compute.conftest import asleep, past_idle
from tests.compute.test_processes import DESCRIBED
from tests.peers.kubernetes import ApiServer


@pytest.fixture
async def cluster(tmp_path, sova):
    cluster = await ApiServer(tmp_path).start()
    yield cluster
    await sova.stop()
    await cluster.close()
    assert not cluster.faults


@pytest.fixture
def serve(sova, cluster, agent):
    def serve(*, scale=None, **given):
        given = {"url": agent.url, "kubernetes": cluster.settings, **given}
        return sova.serve(scale={"idle": "100ms", **(scale or {})}, **given)

    return serve


async def test_seats_grow_with_ready_pods_and_no_pod_stops_while_any_task_works(sova, serve, cluster, agent, alice):
    await serve(concurrency=1, scale={"max": 3})
    await asleep(sova)
    await until(lambda: cluster.size == 0)
    cluster.capacity, cluster.conflicts = 2, 2
    sending = [alice.send() for _ in range(3)]
    turns = [(await agent.receive()).accept() for _ in range(2)]
    await until(lambda: cluster.size == 3)
    await sova.holds(seats=2, queued=1)
    cluster.capacity = 3
    turns.append((await agent.receive()).accept())
    for turn in turns[:2]:
        turn.complete("done")
    await past_idle()
    assert cluster.size == 3
    turns[2].complete("done")
    assert [state(await it) for it in sending] == ["completed"] * 3
    await until(lambda: cluster.size == 0)


@pytest.mark.parametrize("ending", ["stop", "crash", "reload"])
async def test_the_size_that_was_found_is_put_back(sova, serve, cluster, agent, ending):
    cluster.size = 2
    await serve()
    await until(lambda: cluster.size == 0)
    if ending == "stop":
        await sova.stop()
    elif ending == "crash":
        await sova.crash()
        cluster.size = 0  # As a crash would have left it.
    if ending != "stop":
        await sova.serve(agent)
    await until(lambda: cluster.size == 2)


async def test_a_stop_leaves_pods_that_have_a_question(sova, serve, cluster, agent, alice, caplog):
    await serve()
    task, _ = await alice.paused(agent)
    await sova.stop()
    assert "not released" not in caplog.text
    await sova.start()
    await past_idle()
    assert cluster.sizes == [1]
    assert state((await alice.completed(agent, task=task))[0]) == "completed"
    await sova.stop()
    assert cluster.size == 0


async def test_calls_go_on_while_the_api_fails(sova, serve, cluster, agent, alice):
    await serve(scale={"idle": "1h"})
    await alice.completed(agent)
    cluster.status = 500
    await until(lambda: any(it.trouble for it in sova.node.keeper))
    assert state((await alice.completed(agent))[0]) == "completed"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"status": 403}, "deployments/scale"),
        ({"status": 404}, "no such Deployment"),
        ({"token": "another"}, "does not accept Sova's token"),
        ({"capacity": 0}, "no pod is ready"),
    ],
)
async def test_a_wake_that_fails_fails_the_call_with_its_cause(serve, cluster, alice, fault, cause):
    vars(cluster).update(fault)
    await serve(description=DESCRIBED, scale={"ready": "100ms"})
    with pytest.raises(Refused, match=f"AGENT_UNREACHABLE: .*{cause}"):
        await alice.send()


async def test_in_a_pod_the_token_is_read_anew(sova, serve, cluster, agent, alice, tmp_path, monkeypatch):
    monkeypatch.setattr(settings, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.port))
    (tmp_path / "namespace").write_text("agents")
    (tmp_path / "token").write_text(cluster.token)
    await serve(kubernetes="triage")
    await until(lambda: cluster.sizes == [1, 0])
    await asleep(sova)
    cluster.former_token, cluster.token = cluster.token, "second-token"  # A request may be on its way with the old one.
    (tmp_path / "token").write_text(cluster.token)
    assert state((await alice.completed(agent))[0]) == "completed"
    assert cluster.shown == "second-token"


async def test_a_deployment_that_is_gone_has_no_size_to_put_back(sova, serve, cluster, agent):
    cluster.size = 2
    await serve()
    await until(lambda: cluster.size == 0)
    cluster.status = 404
    await sova.serve(agent)
    await until(lambda: not list(sova.node.keeper))
