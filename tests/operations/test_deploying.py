"""The files under `deploy/` agree with each other and with Sova's defaults. No container is run."""

import re
import tomllib

import pytest
from ruamel.yaml import YAML

from sova import config
from sova.directory.settings import Timeouts
from sova.model.settings import VARIABLE, Duration
from sova.node import FAREWELL
from tests.peers.processes import ROOT

DEPLOY = ROOT / "deploy"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text()
COMPOSE = YAML(typ="safe").load(DEPLOY / "compose/compose.yaml")
POD = next(YAML(typ="safe").load_all(DEPLOY / "kubernetes/sova.yaml"))["spec"]["template"]["spec"]
[CONTAINER] = POD["containers"]
NODE = COMPOSE["services"]["node-1"]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize(
    ("path", "given", "grace"),
    [
        ("compose/config/sova.yaml", set(NODE["environment"]), Duration.parse(NODE["stop_grace_period"])),
        ("kubernetes/config.yaml", {it["name"] for it in CONTAINER["env"]}, POD["terminationGracePeriodSeconds"]),
    ],
    ids=["compose", "kubernetes"],
)
def test_a_node_is_given_what_its_config_needs_and_time_to_drain(path, given, grace, monkeypatch):
    assert {it[2] for it in VARIABLE.finditer((DEPLOY / path).read_text())} | {"SOVA_SECRET"} <= given
    monkeypatch.setenv("SOVA_STORE", "postgresql://sova@database.test/sova")
    monkeypatch.setenv("OPS_KEY", "a-key-for-the-operators")
    loaded = config.load(DEPLOY / path)
    assert grace > loaded.drain_notice + max(loaded.drain, Timeouts().answer) + FAREWELL


def test_the_image_is_built_from_what_the_repository_has():
    copied = [it for line in re.findall(r"(?m)^COPY (?!--)(.*)", DOCKERFILE) for it in line.split()[:-1]]
    admitted = re.findall(r"(?m)^!(.*)", (DEPLOY / "Dockerfile.dockerignore").read_text())
    assert sorted(copied) == sorted(admitted)
    assert all((ROOT / it).exists() for it in copied)
    assert set(re.search(r"EXTRAS=(.*)", DOCKERFILE)[1].split(",")) <= PROJECT["optional-dependencies"].keys()


def test_the_balancer_knows_every_node():
    nodes = [name for name, it in COMPOSE["services"].items() if it["image"] == "sova"]
    servers = re.findall(r"(?m)^ +server \S+ (\S+)", (DEPLOY / "compose/haproxy.cfg").read_text())
    assert servers == [f"{name}:{it['containerPort']}" for it in CONTAINER["ports"] for name in nodes]
