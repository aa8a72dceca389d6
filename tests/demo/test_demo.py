"""`sova demo`, as a user runs it. A busy machine makes Sova replan more than the story asks, so no time is judged."""

import json
import os
import pty
import shlex
import signal
import subprocess
from contextlib import contextmanager, suppress

import psutil

from sova.demo.city import EMERGENCY
from tests.operations.calls import started
from tests.peers.processes import PATIENCE, wait_until


@contextmanager
def demo(folder, *arguments, **options):
    """A Sova that the user has named in the environment must be left alone."""
    elsewhere = {"SOVA_DATA": str(folder / "theirs"), "SOVA_CONFIG": str(folder / "theirs.yaml"), "SOVA_KEY": "theirs"}
    elsewhere["OTEL_EXPORTER_OTLP_ENDPOINT"] = "no address"
    env = os.environ | elsewhere | {"TMPDIR": str(folder), "HOME": str(folder), "TERM": "xterm"}
    with started("demo", *arguments, env=env, cwd=folder, **options) as process:
        yield process


def lines_until(stream, last):
    lines = []
    while not (lines and last in lines[-1]):
        lines.append(stream.readline())
        assert lines[-1], "".join(lines)
    return lines


def run(words, data):
    done = subprocess.run(words, env=os.environ | {"SOVA_DATA": data}, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def alive(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    return list(filter(is_alive, processes))


def test_the_story_is_told_and_the_city_then_serves_until_sigterm(tmp_path):
    with demo(tmp_path, "--scene", 1, "--json") as process:
        lines_until(process.stderr, "Ready in")
        children = psutil.Process(process.pid).children(recursive=True)
        told = lines_until(process.stderr, "For the contrast")
        found = json.loads(process.stdout.readline())

        assert len(children) - len(alive(children)) == 1, "a hospital has really died"
        assert found["slices"] and found["flood_rate"] > 0
        assert found["flooded"]["crc.analyst"]["calls"] > found["calm"]["crc.analyst"]["calls"]
        assert all(found["flooded"][role]["p99"] for role in EMERGENCY)
        assert None not in (found["rebound"], found["readmitted"], found["detour"]), told
        assert any("Sova:" in it and " is down" in it for it in told)
        assert any("Sova:" in it and "signals takes" in it for it in told)

        export, ambulance, _, systems, _ = (shlex.split(it) for it in told if it.startswith("  "))
        data = export[1].removeprefix("SOVA_DATA=")
        assert json.loads(run(ambulance, data))["route"] == "tunnel"
        sth, crc = json.loads(run([*systems, "--json"], data))["systems"]
        assert (sth["plan"]["slice"], crc["plan"]["slice"]) == ("sth.urllc", "crc.mmtc")
        assert len(crc["plan"]["roles"]["sensors"]["members"]) == 300

        process.terminate()
        assert process.wait(PATIENCE) == 0
        assert process.stderr.read() == ""
    assert not alive(children)
    assert not list(tmp_path.iterdir())


def test_on_a_terminal_it_is_a_live_view_that_ctrl_c_ends(tmp_path):
    screen, terminal = pty.openpty()
    with os.fdopen(screen, errors="replace") as shown, demo(tmp_path, "--no-slices", stdout=terminal) as process:
        os.close(terminal)
        frame = "".join(lines_until(shown, "crc.maps"))
        assert "with no slices" in frame and frame.count("slice default") == 2
        children = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(signal.SIGINT)
        rest = ""
        with suppress(OSError):  # The terminal has closed.
            while data := os.read(screen, 1 << 16):
                rest += data.decode(errors="replace")
        assert process.wait(PATIENCE) == 130
        assert "\x1b[?1049l" in rest and "\x1b[?25h" in rest, "the screen and the cursor are given back"
    assert not alive(children)
    assert not list(tmp_path.iterdir())


def test_a_process_that_stops_by_itself_ends_the_demo_with_its_name(tmp_path):
    with demo(tmp_path) as process:
        children = psutil.Process(process.pid).children
        wait_until(lambda: any("sova.demo.agents.maps" in it.cmdline() for it in children()), "the map service")
        next(it for it in children() if "sova.demo.agents.maps" in it.cmdline()).kill()
        _, said = process.communicate(timeout=PATIENCE)
    assert process.returncode == 1
    assert "sova: the demo's maps has stopped, with status -9" in said
    assert not list(tmp_path.iterdir())


def test_a_demo_that_is_killed_leaves_no_process(tmp_path):
    with demo(tmp_path) as process:
        wait_until(lambda: len(psutil.Process(process.pid).children()) > 3, "some agents")
        children = psutil.Process(process.pid).children()
        process.kill()
    wait_until(lambda: not alive(children), "their end")
