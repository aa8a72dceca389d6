"""`sova serve --workers`, as real processes."""

import io
import json
import os
import select
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

import grpc
import pytest
from a2a import types
from a2a.types.a2a_pb2_grpc import A2AServiceStub
from prometheus_client.parser import text_string_to_metric_families

from sova.cli.process import run
from sova.cli.worker import SharedLog
from sova.home import Home
from sova.model.errors import ConfigError
from tests.operations.calls import agents, bearer, http, log_lines, send
from tests.operations.conftest import cli  # noqa: F401
from tests.peers.processes import PATIENCE, Sova, StockAgent, wait_until

pytestmark = pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="finds the workers through /proc")


class Crew(Sova):
    def __init__(self, folder, config):
        super().__init__(folder, config)
        self.command += ["--workers", "2"]

    def workers(self):
        """Their process ids."""
        return set(map(int, Path(f"/proc/{self.process.pid}/task/{self.process.pid}/children").read_text().split()))

    def samples(self, name):
        text = http.get(f"{self.url}/metrics", headers=bearer(self.admin_key)).raise_for_status().text
        return [it for family in text_string_to_metric_families(text) for it in family.samples if it.name == name]

    def wait_whole(self):
        wait_until(lambda: [it.value for it in self.samples("sova_worker_up")] == [1, 1], "both workers")

    def said(self, words):
        """Which workers have logged them."""
        return {it.get("worker") for it in log_lines(self) if words in it.get("message", "")}

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


@contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def has_ended(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] == "Z"
    return True


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    with StockAgent(tmp_path_factory.mktemp("stock")) as agent:
        yield agent


@pytest.fixture(scope="module")
def running(tmp_path_factory, postgres, stock):
    config = {"store": postgres.new_database(), "agents": {"echo": stock.url}, "drain_notice": "1ms"}
    with Crew(tmp_path_factory.mktemp("crew"), config) as crew:
        yield crew


@pytest.fixture
def crew(running):
    if running.process.poll() is not None:
        running.start()
    running.wait_whole()
    return running


def test_both_workers_serve_and_any_scrape_counts_the_calls_of_both(crew):
    def counted():
        found = [it for it in crew.samples("sova_requests_total") if it.labels["operation"] == "send"]
        return {it.labels["worker"]: it.value for it in found}

    for number, pid in enumerate(crew.workers(), 1):
        with paused(pid):
            for _ in range(number):
                send(crew, "echo")
    wait_until(lambda: sorted(counted().values()) == [1, 2], "the count")
    wait_until(lambda: {it["worker"] for it in log_lines(crew) if it.get("task")} == {1, 2}, "both in the log")
    assert crew.log.read_text().count("Sova is listening") == 1


def test_grpc_is_served_by_both(crew):
    def call():
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(crew.grpc_address, options) as channel:
            sent = types.Message(message_id=str(uuid4()), role="ROLE_USER", parts=[types.Part(text="hello")])
            A2AServiceStub(channel).SendMessage(types.SendMessageRequest(tenant="echo", message=sent), timeout=PATIENCE)
        return {it["worker"] for it in log_lines(crew) if it.get("protocol") == "a2a/grpc"} == {1, 2}

    wait_until(call, "a call to each worker")


def test_local_commands_work_and_the_folder_is_taken(crew, cli):  # noqa: F811
    _, *rows = (line.split() for line in cli("nodes", "--data", crew.data).out.splitlines())
    assert {(it[1], int(it[3]), it[4], it[7]) for it in rows} == {
        ("serving", pid, f"127.0.0.1:{crew.port}", "-") for pid in crew.workers()
    }
    with pytest.raises(ConfigError, match="another Sova is using"):
        Home(crew.data).lock()


def test_sighup_reaches_every_worker(crew):
    assert not crew.said("was reloaded")
    crew.process.send_signal(signal.SIGHUP)
    wait_until(lambda: crew.said("was reloaded") == {1, 2}, "both to reload")


def test_a_dead_worker_is_replaced_while_the_other_serves(crew):
    dead, living = crew.workers()
    os.kill(dead, signal.SIGKILL)
    wait_until(lambda: crew.said("was killed by signal 9"), "the supervisor to notice")
    assert send(crew, "echo")["status"]["state"] == "TASK_STATE_COMPLETED"
    crew.wait_whole()
    assert living in crew.workers()
    assert dead not in crew.workers()
    assert agents(crew).keys() == {"echo"}


@pytest.mark.parametrize("how", ["SIGTERM to all, as systemd sends it", "SIGKILL to the supervisor"])
def test_a_call_in_progress_ends_well_and_no_worker_is_left(crew, stock, how):
    workers, message_id = crew.workers(), str(uuid4())
    with ThreadPoolExecutor(1) as threads:
        call = threads.submit(send, crew, "echo", "work 60", messageId=message_id)
        stock.wait_working(message_id)
        for pid in (crew.process.pid, *workers) if "SIGTERM" in how else (crew.process.pid,):
            os.kill(pid, getattr(signal, how.split()[0]))
        wait_until(lambda: not crew.is_listening(), "the port to close")
        stock.release(message_id)
        assert call.result()["status"]["state"] == "TASK_STATE_COMPLETED"
    assert crew.process.wait(PATIENCE) == (0 if "SIGTERM" in how else -9)
    wait_until(lambda: all(map(has_ended, workers)), "the workers to end")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"store": ""}, "needs PostgreSQL.*`sova store move`"),
        ({"coap": {"listen": "127.0.0.1:0"}}, "cannot share the port of `coap`"),
        ({"slim": {"listen": "127.0.0.1:46357", "secret": "s" * 32}}, "cannot share the port of `slim.listen`"),
    ],
)
def test_what_cannot_be_shared_is_refused_with_the_way_out(config, words, tmp_path, tables):
    (path := tmp_path / "sova.yaml").write_text(json.dumps({"store": tables} | config))
    with pytest.raises(ConfigError, match=words):
        run(path, "127.0.0.1:0", Home(tmp_path / "data"), [], workers=2)
    assert not (tmp_path / "data").exists()


def test_the_log_is_written_in_whole_lines_that_a_pipe_keeps_apart():
    writes = []

    class Pipe(io.BytesIO):
        write = writes.append

    SharedLog(Pipe(), 3).write(b"".join(b'{"n":%d,"text":"%b"}\n' % (n, b"x" * n) for n in range(500)))
    assert max(map(len, writes)) <= select.PIPE_BUF
    lines = [json.loads(line) for it in writes for line in it.splitlines()]
    assert [(it["worker"], it["n"]) for it in lines] == [(3, n) for n in range(500)]
