"""The JSON Schema of sova.yaml agrees with the reader of that file."""

import copy
import json
import random
import re

import jsonschema
import pytest
from ruamel.yaml import YAML

from sova.config import Config
from sova.doctor.schema import config_schema
from sova.model.errors import ConfigError
from tests.docs.pages import EXAMPLES

SCHEMA = config_schema()
VALIDATOR = jsonschema.Draft7Validator(SCHEMA)


def read(text):
    return json.loads(json.dumps(YAML(typ="safe").load(text), default=str))


def faults(text):
    return [f"{it.json_path}: {it.message}" for it in VALIDATOR.iter_errors(read(text))]


def test_the_command_prints_a_valid_schema(cli):
    assert cli("schema").json == SCHEMA
    jsonschema.Draft7Validator.check_schema(SCHEMA)


def test_it_accepts_every_example():
    assert len(EXAMPLES) > 30
    for example in EXAMPLES:
        assert faults(example) == []


@pytest.mark.parametrize(
    "text",
    [
        "",
        "{listen: 8700, grpc: false, drain: 0.5, retention: 1.5 d, memory: 2 GiB, tls: , agents: }",
        "{drain: '${DRAIN}', memory: '${N}GiB', anonymous: '${OPEN}', listen: '0.0.0.0:${PORT}'}",
        "agents: {a: {url: '${URL}', concurrency: '${SEATS}', visibility: '${V}', notify: false, timeouts: }}",
        "agents: {a: ['http://a', 'http://b'], b: {urls: 'http://a'}, c: {start: [x, 1], url: 'http://a:{port}'}}",
        "{slices: {a: URLLC, b: , c: {profile: eMBB}}, coap: 5683, publish: {robots: false, federation: }}",
        "{guards: {secrets: , mine: secrets, more: {guard: secrets, action: flag}}, infrastructure: {marks: dscp}}",
        "systems: {s: {slice: {latency: 50ms}, roles: {r: read a scan}}}",
    ],
)
def test_it_accepts_values_as_people_write_them(text):
    assert faults(text) == []


@pytest.mark.parametrize(
    "text",
    [
        "agent: {}",
        "agents: [http://a]",
        "agents: {a: 'localhost:9001'}",
        "agents: {a: {url: 'http://a', concurency: 8}}",
        "agents: {a: {url: 'http://a', concurrency: many}}",
        "agents: {a: {url: 'http://a', visibility: everyone}}",
        "agents: {a: {url: 'http://a', protocol: grpc}}",
        "agents: {a: {url: 'http://a', protocol: openai, options: {modle: x}}}",
        "agents: {a: {url: 'http://a', timeouts: {task: 30 minutes}}}",
        "agents: {a: {url: 'http://a', auth: token}}",
        "callers: {a: a-bare-key}",
        "callers: {a: {key: 12345678}}",
        "callers: {a: {key: abcdefgh, admin: yes}}",
        "listen: localhost",
        "listen: 87000",
        "drain: 0",
        "drain: $DRAIN",
        "memory: 512",
        "public_url: agents.example.com",
        "peers: {a: {key: k}}",
        "sources: {a: {target: local, via: mdns, options: {wiat: 1s}}}",
        "egress: {allow: [example.com]}",
        "slices: {a: {reserve: 25}}",
        "slices: {a: fast}",
        "slices: {a: {rate: 50}}",
        "publish: {robot: false}",
        "publish: {federation: {hop: 2}}",
        "guards: {secret: }",
        "guards: {mine: {guard: secrets, action: drop}}",
        "infrastructure: {a: {driver: dscp, interface: eth0}}",
        "systems: {s: {roles: {r: {need: x, count: some}}}}",
    ],
)
def test_it_rejects_a_typical_mistake_as_sova_does(text):
    assert not VALIDATOR.is_valid(read(text))
    with pytest.raises(ConfigError):
        Config.read(read(text))


def test_it_rejects_nothing_that_sova_takes():
    """Each value in the manual's examples is replaced by others from them, and by odd ones."""
    chance, documents = random.Random(1), [read(re.sub(r"\$\{\w+\}", "0a" * 16, it)) for it in EXAMPLES]

    def places(value):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield value, key
            yield from places(item) if isinstance(item, dict | list) else ()

    pool = [holder[key] for it in documents for holder, key in places(it)]
    odd = [None, True, False, 0, 1, 7, 0.5, "1", "true", "all", [], {}, " 5s", "5kB", "HTTP://A", "1%"]
    taken = 0
    for _ in range(1000):
        holder, key = chance.choice(list(places(document := copy.deepcopy(chance.choice(documents)))))
        holder[key] = chance.choice(chance.choice((pool, odd)))
        try:
            Config.read(document)
        except ConfigError:
            continue
        taken += 1
        # A source's target may be 7 or true to Sova, which reads that as a host's name.
        wrong = [
            it
            for it in VALIDATOR.iter_errors(document)
            if it.path[0] != "sources" or not isinstance(it.instance, int | float)
        ]
        assert [f"{it.json_path}: {it.message}" for it in wrong] == []
    assert taken > 100


def test_descriptions_and_defaults_come_from_the_settings():
    task = SCHEMA["definitions"]["Timeouts"]["properties"]["task"]
    assert task["default"] == "1d"
    assert "pauses or finishes" in task["description"]
