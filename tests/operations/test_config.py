"""Reading `sova.yaml`, and reading it again while Sova runs."""

import signal
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sova.config import Config, load
from sova.model.errors import ConfigError
from tests.operations.calls import ALICE, KEY, agents, log_lines, send, state
from tests.peers.processes import Sova, wait_until

SECRET = "hunter2hunter2"
URL = "http://127.0.0.1:9001"


def read(text):
    Path("sova.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load(Path("sova.yaml"))


def test_a_name_that_yaml_reads_as_it_is_written_needs_no_quotes():
    names = ["0", "12", "1.5", "2027-01-02"]
    assert list(read("agents:\n" + "".join(f"  {it}: {URL}\n" for it in names)).agents) == names


@pytest.mark.parametrize("style", ['"{}"', "'{}'", "|-\n        {}"])
def test_curly_quotes_within_yamls_own_are_meant(style):
    said = "\u201cYes\u201d means \u201cno\u201d"
    config = read(f'agents:\n  a:\n    command: x\n    env:\n      "SAID": {style.format(said)}')
    assert config.agents["a"].env == {"SAID": said}


def test_the_example(monkeypatch):
    monkeypatch.setenv("OPS_KEY", SECRET)
    config = read("""
listen: 127.0.0.1:8700            # gRPC listens on the next port
public_url: https://agents.example.com
store: postgresql://sova@db/sova
egress: {allow: [10.2.0.0/16]}
retention: 7d
agents:
  translator: http://127.0.0.1:9001
  triage: {urls: [http://a:9001, http://b:9001], concurrency: 8, timeouts: {answer: 500ms}}
  sensor: {url: http://10.2.0.7:9001, visibility: federated, protocol: a2a}
callers:
  ops: {key: "${OPS_KEY}", admin: true}
""")
    assert str(config.grpc_address) == "127.0.0.1:8701"
    assert config.retention == 7 * 86400
    assert config.agents["translator"].replicas == (URL,)
    assert config.agents["triage"].replicas == ("http://a:9001", "http://b:9001")
    assert config.agents["triage"].timeouts.answer == 0.5
    assert config.callers["ops"].key == SECRET


@pytest.mark.parametrize("text", ["", "# nothing yet\n", "agents:\ncallers:\n", "---\n"])
def test_an_empty_file_gives_the_defaults(text):
    assert read(text) == Config()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_windows(encoding):
    assert read(f"agents:\r\n  a: {URL}\r\n".encode(encoding)).agents["a"].url == URL


@pytest.mark.parametrize(
    ("text", "address"), [("8080", "127.0.0.1:8080"), ("'[::1]:80'", "[::1]:80"), ("a.b:1", "a.b:1")]
)
def test_addresses(text, address):
    assert str(read(f"listen: {text}").listen) == address


def test_variables_fill_in_values_and_are_never_read_as_yaml(monkeypatch):
    for name, value in {"PORT": "9001", "SEATS": "4", "OPEN": "true", "KEY": "a: {b} #${PORT}\n"}.items():
        monkeypatch.setenv(name, value)
    config = read("""
anonymous: ${OPEN}
agents:
  a:
    url: http://127.0.0.1:${PORT}
    concurrency: ${SEATS}
    auth:
      bearer: $${PORT}$1
callers: {b: {key: "${KEY}"}}
""")
    agent = config.agents["a"]
    assert (config.anonymous, agent.url, agent.concurrency, agent.auth.bearer) == (True, URL, 4, "${PORT}$1")
    assert config.callers["b"].key == "a: {b} #${PORT}\n"


def test_files_are_found_beside_the_config(authority):
    authority.issue("sova.test")
    (authority.folder / "sova.yaml").write_text("tls: {cert: sova.test.pem, key: sova.test.key}")
    assert load(Path("authority/sova.yaml")).tls.cert == load(authority.folder / "sova.yaml").tls.cert
    assert Path(load(Path("authority/sova.yaml")).tls.key).exists()


def agent(line):
    return f"agents:\n  a:\n    url: {URL}\n    {line}"


MISTAKES = [
    ("agnets: {}", "1: agnets:", "did you mean `agents`?"),
    ("\nzzz: 1", "2: zzz:", "choose from listen, "),
    ("- one", "1:", "expected `key: value` lines"),
    ("listen: localhost", "1: listen:", "like 127.0.0.1:8700"),
    ("listen: 127.0.0.1:99999", "1: listen:", "like 127.0.0.1:8700"),
    ("listen: a..b:80", "1: listen:", "like 127.0.0.1:8700"),
    ("listen: 65535", "1: listen:", "set `grpc`"),
    ("anonymous: yes", "1: anonymous:", "true or false"),
    ("retention: a week", "1: retention:", "30d"),
    ("drain: -1", "1: drain:", "above zero"),
    ("public_url: agents.example.com", "1: public_url:", "like http://"),
    (f"public_url: https://a.test/?k={SECRET}", "1: public_url:", "remove the part"),
    (f"store: mysql://u:{SECRET}@db/x", "1: store:", "postgresql://"),
    ("egress:\n  allow:\n    - 10.0.0.0/8\n    - intranet", "4: egress.allow.1:", "like 10.2.0.0/16"),
    ("tls: {cert: absent.pem, key: absent.key}", "1: tls.cert:", "cannot read"),
    ("tls: {cert: sova.yaml, key: sova.yaml}", "1: tls:", "expected PEM files"),
    (f"tls:\n  key: |\n    -----BEGIN KEY-----\n    {SECRET}", "2: tls.key:", "the path of a PEM file"),
    (f"agents:\n  - {URL}", "1: agents:", "`name: value`"),
    (f"agents:\n  my agent: {URL}", "2: agents.my agent:", "letters, digits"),
    (f"agents:\n  a: {URL}\n  a: {URL}", "3:", "`a` is given twice"),
    ("agents:\n  a:", "2: agents.a:", "give either `url`"),
    (f"agents:\n  a: http://u:{SECRET}@h", "2: agents.a.url:", "give credentials separately"),
    (f"agents:\n  a: u:{SECRET}@h:1", "2: agents.a.url:", "like http://"),
    (f"agents:\n  a: h/?token={SECRET}", "2: agents.a.url:", "like http://"),
    ("agents:\n  a: http://h:99999", "2: agents.a.url:", "like http://"),
    ("agents:\n  a: ${SECRET}", "2: agents.a.url:", "like http://"),
    (agent("concurrency: many"), "4: agents.a.concurrency:", "a whole number"),
    (agent("concurrency: 0"), "4: agents.a.concurrency:", "1 or more"),
    (agent("visibility: Public"), "4: agents.a.visibility:", "did you mean `public`?"),
    (agent("protocol: smtp"), "4: agents.a.protocol:", "choose from a2a"),
    (agent(f"auth: {SECRET}"), "4: agents.a.auth:", "such as bearer"),
    (agent(f'auth: {{bearer: "{SECRET}\\nx"}}'), "4: agents.a.auth.bearer:", "one line"),
    (agent(f"auth: {{headers: {{X-Key:{SECRET}}}}}"), "4: agents.a.auth.headers:", "a space after the colon"),
    (agent(f"auth: {{headers: {{{SECRET}}}}}"), "4: agents.a.auth.headers:", "has no value"),
    (agent("tls: {cert: sova.yaml}"), "4: agents.a.tls:", "both `cert` and `key`"),
    (f"callers:\n  a: {SECRET}", "2: callers.a:", "such as key"),
    ("callers:\n  a: {admin: true}", "2: callers.a:", "`key` is missing"),
    ("callers:\n  a: {key: hunter2}", "2: callers.a.key:", "8 or more"),
    ("callers:\n  a: {key: '          '}", "2: callers.a.key:", "8 or more"),
    ("callers:\n  a: {key: 123456789}", "2: callers.a.key:", "put it in quotes"),
    (f"callers:\n  a: {{key:{SECRET}}}", "2: callers.a:", "a space after the colon"),
    (f"callers:\n  a: {{key: abcdefgh,{SECRET}}}", "2: callers.a:", "holds a comma"),
    (f"callers:\n  a: {{key: {SECRET}, admin: true, peer: true}}", "2: callers.a:", "remove one"),
    (f"callers:\n  a: {{key: {SECRET}}}\n  b: {{key: {SECRET}}}", "3: callers.b.key:", "give each its own"),
    ('callers:\n  a: {key: "${UNSET_HERE}"}', "2: callers.a.key:", "UNSET_HERE is not set"),
    (f'callers:\n  a: {{key: "${{K:-{SECRET}}}"}}', "2: callers.a.key:", "with no default"),
    ("callers:\n  a: {key: ${SECRET}}", "2:", '"${NAME}"'),
    (f"callers:\n  a:\n    key: *{SECRET}", "3:", "put quotes around"),
    (f"callers:\n  a:\n    key: !{SECRET}", "3: callers.a.key:", "in quotes"),
    (f"callers:\n  a:\n    key: !{SECRET}!x y", "3:", "put quotes around"),
    (f"callers:\n  a:\n    key: @{SECRET}", "3:", "put quotes around"),
    (f'callers:\n  a:\n    key: "{SECRET}\n\n\n', "3:", "close every bracket and quote"),
    (f"callers:\n\ta: {{key: {SECRET}}}", "2:", "indent with spaces"),
    ("\nlisten:\u00a08700\nanonymous: true", "2:", "no-break space"),
    ("agents: &loop {a: *loop}", "1: agents.a:", ""),
    (b"# caf\xe9\nlisten: 80", "", "UTF-8"),
    ("slices:\n  a: {reserve: 60%}\n  b: {reserve: 50%}", "3: slices.b.reserve:", "reserve 110% of the seats"),
    ("slices:\n  a: {reserve: 0.25}", "2: slices.a.reserve:", "like 25%"),
    ("slices:\n  a: {profile: urlc}", "2: slices.a.profile:", "did you mean `urllc`"),
    ("slices:\n  a: {rate: 100}", "2: slices.a.rate:", "like 50/s"),
    ("agents:\n  a: {command: cd x && serve}", "2: agents.a.command:", "no shell runs this"),
    (f"callers:\n  a: {{key: \u201c{SECRET}\u201d}}", "2: callers.a.key:", "curly quotes"),
    (f"agents:\n  007: {URL}", "2: agents:", "put it in quotes"),
    (f"agents:\n  1.10: {URL}", "2: agents:", "put it in quotes"),
    ("retention: !!bool x", "", "put it in quotes"),
    ('store: "\\ud800"', "1: store:", "not UTF-8"),
    ("- &a [1, 1]\n" + "".join(f"- &{b} [{f'*{a},' * 20}]\n" for a, b in pairwise("abcdefg")), "1:", "1,000,000"),
    ("memory: 2", "1: memory:", "like 512MiB"),
    ("peers:\n  hotel: {url: https://h.test}", "2: peers.hotel:", "`key` is missing"),
    ("systems:\n  sth: {roles: {}}", "2: systems.sth.roles:", "give 1 to 200"),
    (agent("mailbox: {expiry: 1h}"), "4: agents.a.mailbox:", "offline: queue"),
    (f"callers:\n  a: {{key: {SECRET}, slice: emergency}}", "2: callers.a.slice:", "no such slice"),
]


@pytest.mark.parametrize(("text", "place", "fix"), MISTAKES)
def test_a_mistake_names_the_place_and_the_fix_but_no_secret(monkeypatch, text, place, fix):
    monkeypatch.setenv("SECRET", SECRET)
    with pytest.raises(ConfigError) as refused:
        read(text)
    told = str(refused.value)
    assert told.startswith(f"sova.yaml:{place}")
    assert fix in told
    assert "hunter2" not in told


def test_an_anchor_keeps_the_kind_of_its_value():
    config = read(f"anonymous: &on true\naccess_log: *on\nagents: {{a: {{url: '{URL}', concurrency: &n 4}}}}")
    assert (config.anonymous, config.access_log, config.agents["a"].concurrency) == (True, True, 4)


PIECES = [
    *("agents:", "callers:", "slices:", "guards:", "a:", "url:", "key:", "\n", "\n  ", "\n    ", " ", "- ", "? ", URL),
    *("[", "]", "{", "}", ",", "'", "&a", "*a", "<<:", "!!int", "!!set", "!!omap", "2027-13-01", "1", "~", "${NOPE}"),
]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), max_size=12))
def test_any_text_is_read_or_refused(tmp_path_factory, pieces):
    (path := tmp_path_factory.getbasetemp() / "any.yaml").write_text(" ".join(pieces))
    try:
        assert isinstance(load(path), Config)
    except ConfigError as error:
        assert all(it.startswith(str(path)) for it in str(error).splitlines())


def test_sova_yaml_in_the_current_folder_is_read_unasked(cli):
    Path("sova.yaml").write_text("lisen: 8080")
    assert cli("serve", "--listen", "0") == (
        1,
        "",
        "sova: sova.yaml:1: lisen: there is no such setting; did you mean `listen`?\n",
    )


def told(sova, text):
    return sum(text in line.get("message", "") for line in log_lines(sova))


def test_reloads_drop_no_call_and_a_bad_file_changes_nothing(stock, mock, tmp_path):
    config = {"agents": {"steady": mock.url, "leaving": stock.url}, "callers": ALICE}
    message_id, done = str(uuid.uuid4()), threading.Event()

    def keep_calling():
        states = set()
        while not done.wait(0.005):
            states.add(send(sova, "steady", key=KEY)["status"]["state"])
        return states

    with Sova(tmp_path, config) as sova, ThreadPoolExecutor() as threads:
        try:
            load = threads.submit(keep_calling)
            slow = threads.submit(send, sova, "leaving", "work 600", key=KEY, messageId=message_id)
            stock.wait_working(message_id)

            sova.configure({**config, "agents": {"steady": {"url": mock.url, "concurrency": 2}, "new": mock.url}})
            wait_until(lambda: told(sova, "was reloaded") == 1, "the change to be noticed")
            assert set(agents(sova)) == {"steady", "new"}

            sova.process.send_signal(signal.SIGHUP)
            wait_until(lambda: told(sova, "was reloaded") == 2, "the signal to be obeyed")

            sova.configure({"agents": {"steady": {"url": mock.url, "protocol": "smtp"}}})
            wait_until(lambda: told(sova, "sova.yaml:5: agents.steady.protocol"), "the mistake to be reported")
            assert set(agents(sova)) == {"steady", "new"}
        finally:
            done.set()
            stock.release(message_id)
        assert load.result() == {slow.result()["status"]["state"]} == {"TASK_STATE_COMPLETED"}


def changed(**settings):
    return Config.read({"listen": "127.0.0.1:0", **settings})


async def test_a_reload_rotates_keys_and_credentials_and_moves_an_agent(serve, mocks):
    old, new = mocks(), mocks()
    async with serve(agents={"a": old.url}, callers=ALICE) as door:
        task = "/agents/a/tasks/" + (await door.send("a", KEY)).json()["task"]["id"]
        moved = {"a": {"url": new.url, "auth": {"bearer": "fresh"}}}
        await door.node.reload(changed(agents=moved, callers={"alice": {"key": SECRET}}))
        assert [(await door.get(task, key)).status_code for key in (KEY, SECRET)] == [401, 200]
        assert state(await door.send("a", SECRET)) == "COMPLETED"
    assert (len(old.posts), new.posts[0].headers["Authorization"]) == (1, "Bearer fresh")


async def test_a_change_that_needs_a_restart_says_so_and_the_rest_applies(serve, mock, caplog):
    async with serve() as door:
        await door.node.reload(changed(listen="127.0.0.1:1", agents={"a": mock.url}))
        assert state(await door.send("a")) == "COMPLETED"
    assert "a change to listen takes effect at the next start" in caplog.text


async def test_a_reload_does_not_give_away_the_name_of_an_agent_from_the_command_line(serve, mocks):
    given, other = mocks(), mocks()
    async with serve(given.url) as door:
        with pytest.raises(ConfigError, match=r"agents\.mock: .* choose another"):
            await door.node.reload(changed(agents={"mock": other.url}, callers=ALICE))
        assert state(await door.send("mock")) == "COMPLETED"
    assert (len(given.posts), other.seen) == (1, [])
