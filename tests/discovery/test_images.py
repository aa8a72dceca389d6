"""Labels are written for real builders, and read from what real tools make."""

import io
import json
import lzma
import os
import shlex
import sys
import tarfile
import threading
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sova import formats
from sova.discovery.images import archive, dockerfile, labels, oci, wheel
from sova.discovery.merging import merge
from tests.peers import images
from tests.peers.discovering import survey
from tests.peers.images import Layout, labels_of, run, skopeo, umoci_image

AWKWARD = 'Says "hi" for $HOME, ${HOME} or `id`; it\'s 100% \\ \\n é 😀 # no\nRUN false\r\t\x1b[2J\u202e <<EOF \\'
CARD = {
    "name": 'Triage $HOME "A"',
    "description": AWKWARD,
    "version": "1.2",
    "provider": {"organization": "Ward 3"},
    "supportedInterfaces": [{"url": "https://triage.example/a2a", "protocolBinding": "JSONRPC"}],
    "skills": [{"id": "rank", "name": "Rank", "description": "Ranks patients."}],
    "x-count": 2**53 + 1,
}


def card(name, **more):
    return {"name": name, "description": f"About {name}.", "skills": [{"id": "work"}], **more}


def own(name, **more):
    return {labels.DESCRIPTION: json.dumps(card(name, **more))}


async def found(target, **options):
    findings = await survey(target, options={"image": options})
    assert findings.problems == []
    return [it.sighting.description for it in findings.seen]


async def names(target, **options):
    return sorted(it.name for it in await found(target, **options))


async def refusal(target, **options):
    findings = await survey(target, options={"image": options})
    [problem] = findings.problems
    assert findings.unfinished and not findings.seen
    return problem.text


def label(cli, document, *options):
    outcome = cli("label", "-", *options, stdin=json.dumps(document).encode())
    assert outcome.code == 0, outcome.err
    return outcome.out


@pytest.mark.parametrize("way", ["instructions", "arguments"])
def test_text_stays_text_through_a_builder(cli, tmp_path, way):
    document = CARD | {"x-long": ' #\\ a"$b' * 1500, "x-longer": "y" * 60_000}
    printed = label(cli, document, *["--args"] * (way == "arguments"))
    assert way == "arguments" or max(map(len, printed.splitlines())) < 65_535
    built = labels_of(f"oci:{images.build(tmp_path, **{way: printed})}:one")
    del built["io.buildah.version"]
    assert built == json.loads(label(cli, document, "--json"))
    assert json.loads(built[labels.DESCRIPTION]) == document
    assert built["org.opencontainers.image.title"] == CARD["name"]
    assert (built["org.agntcy/discover"], built["org.agntcy/agent-type"]) == ("true", "a2a")


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.text())
def test_any_text_comes_back_from_one_printable_line(text):
    written = labels.written(formats.read(json.dumps(CARD | {"description": text}).encode())[0])
    assert all(it.isprintable() for it in written.values())
    assert labels.read(written)[0].description == text
    assert shlex.split(dockerfile.arguments(written)) == [f"--label={key}={it}" for key, it in written.items()]


def test_a_description_is_taken_from_a_url_or_from_yaml(cli, website, tmp_path):
    website.pages["/.well-known/agent-card.json"] = CARD
    assert json.loads(cli("label", website.url, "--json").json[labels.DESCRIPTION]) == CARD
    (tmp_path / "server.yaml").write_text("name: com.example/dice\nversion: 1.10\npackages: []\n")
    written = cli("label", "server.yaml", "--json").json
    assert (written[labels.MCP_NAME], labels.read(written)[0].version) == ("com.example/dice", "1.10")
    assert labels.AGNTCY_DISCOVER not in written


@pytest.mark.parametrize(
    ("document", "options", "advice"),
    [
        ({"agents": [card("a"), card("b")]}, [], "give --agent, with one of 'a', 'b'"),
        ({"unrelated": 1}, [], "stdin: the document is in no format"),
        (CARD, ["--args", "--json"], "give one of"),
        (CARD, ["--tag", "one"], "give --layout too"),
        (CARD, ["--layout", "."], "it has no file index.json"),
        (CARD | {"x": "y" * 200_000}, ["--args"], "too long for a command line"),
    ],
)
def test_a_mistake_in_the_command_is_explained(cli, document, options, advice):
    outcome = cli("label", "-", *options, stdin=json.dumps(document).encode())
    assert (outcome.code, outcome.out) == (1, "")
    assert advice in outcome.err


def test_one_agent_of_several_can_be_picked(cli):
    written = json.loads(label(cli, {"agents": [card("a"), card("b")]}, "--agent", "b", "--json"))
    assert [it.name for it in labels.read(written)] == ["b"]


def test_a_labelled_layout_is_whole_and_otherwise_the_same(cli, tmp_path):
    layout = umoci_image(umoci_image(tmp_path / "layout", "one", {"team": "ward"}), "two", {"other": "image"})
    before = json.loads(skopeo("inspect", "--config", f"oci:{layout}:one"))
    assert "give --tag, with one of one, two" in cli("label", "-", "--layout", layout, stdin=b'{"name": "a"}').err
    digest = label(cli, CARD, "--layout", layout, "--tag", "one")
    assert json.loads(skopeo("inspect", f"oci:{layout}:one"))["Digest"] == digest.strip()
    after = json.loads(skopeo("inspect", "--config", f"oci:{layout}:one"))
    assert after["config"].pop("Labels") == before["config"].pop("Labels") | json.loads(label(cli, CARD, "--json"))
    assert after == before
    assert labels_of(f"oci:{layout}:two") == {"other": "image"}
    run(images.program("umoci"), "unpack", "--rootless", "--image", f"{layout}:one", tmp_path / "bundle")
    assert label(cli, CARD, "--layout", layout, "--tag", "one") == digest

    label(cli, card("plain"), "--layout", layout, "--tag", "one")
    assert labels_of(f"oci:{layout}:one") == {"team": "ward"} | json.loads(label(cli, card("plain"), "--json"))


def test_every_platform_is_labelled_and_stale_attestations_go(cli, tmp_path):
    made = Layout(tmp_path / "layout")
    attestation = made.image({}, "unknown") | {"annotations": {"vnd.docker.reference.type": "attestation-manifest"}}
    layout = made.tag(one=made.index(made.image(None), made.image({}, "arm64"), attestation))
    assert "attestations were dropped" in cli("label", "-", "--layout", layout, stdin=json.dumps(CARD).encode()).err
    assert len(json.loads(skopeo("inspect", "--raw", f"oci:{layout}:one"))["manifests"]) == 2
    for it in ("amd64", "arm64"):
        assert json.loads(labels_of(f"oci:{layout}:one", "--override-arch", it)[labels.DESCRIPTION]) == CARD


def test_a_layout_that_cannot_be_labelled_whole_is_left_alone(cli, tmp_path):
    made = Layout(tmp_path / "layout")
    layout = made.tag(one=made.index(made.image({}), made.manifest(made.put({}, "application/x-model"))))
    before = {it: it.read_bytes() for it in layout.rglob("*") if it.is_file()}
    assert "only an image has labels" in cli("label", "-", "--layout", layout, stdin=b'{"name": "a"}').err
    assert {it: it.read_bytes() for it in layout.rglob("*") if it.is_file()} == before


@pytest.fixture(scope="module")
def layout(tmp_path_factory):
    return umoci_image(tmp_path_factory.mktemp("image") / "layout", labels={labels.DESCRIPTION: json.dumps(CARD)})


@pytest.fixture(scope="module")
def tars(layout):
    for kind in ("docker-archive", "oci-archive"):
        skopeo("copy", f"oci:{layout}:one", f"{kind}:{layout.parent / kind}")
    return {kind: (layout.parent / kind).read_bytes() for kind in ("docker-archive", "oci-archive")}


async def test_a_layout_is_read(layout):
    [about] = await found(layout)
    assert json.loads(about.original) == CARD
    assert [it.url for it in about.interfaces] == ["https://triage.example/a2a"]


PACKERS = {"plain": bytes, "gzip": archive.gzip.compress, "bzip2": archive.bz2.compress, "xz": lzma.compress}
PACKERS["zstd"] = archive.zstd.compress


@pytest.mark.parametrize("packer", PACKERS)
@pytest.mark.parametrize("kind", ["docker-archive", "oci-archive"])
async def test_an_archive_is_read_and_half_of_one_is_refused(tars, tmp_path, kind, packer):
    (file := tmp_path / "image.bin").write_bytes(data := PACKERS[packer](tars[kind]))
    assert [json.loads(it.original) for it in await found(file)] == [CARD]
    assert list(tmp_path.iterdir()) == [file]
    file.write_bytes(data[: len(data) // 2])
    assert (await refusal(file)).startswith(("it cannot be read as a tar", "it is not a whole image"))


@pytest.mark.parametrize("kind", ["docker-archive", "oci-archive"])
async def test_a_changed_config_is_refused(tars, tmp_path, kind):
    (file := tmp_path / "image.tar").write_bytes(tars[kind].replace(b"Ward 3", b"Ward 4"))
    assert "does not have that digest" in await refusal(file)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(data=st.data())
def test_a_damaged_archive_is_read_or_refused(tars, layout, data):
    damaged = bytearray(PACKERS[data.draw(st.sampled_from(["plain", "gzip", "zstd"]))](tars["docker-archive"]))
    for place, value in data.draw(st.lists(st.tuples(st.integers(0, len(damaged) - 1), st.integers(0, 255)))):
        damaged[place] = value
    (file := layout.parent / "damaged").write_bytes(damaged)
    try:
        read = list(archive.Archive(file, threading.Event()).saved_labels())
    except oci.BadImage:
        return
    assert read == [{labels.DESCRIPTION: json.dumps(CARD)}]


def tar_of(file, members, mode="w:gz"):
    with tarfile.open(file, mode) as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, bytes):
                member.size = len(content)
            else:
                member.type, member.linkname = tarfile.SYMTYPE, str(content)
            tar.addfile(member, io.BytesIO(content) if member.isreg() else None)
    return file


@pytest.mark.parametrize(
    ("limit", "members", "problem"),
    [
        ("MAX_MEMBERS", {str(it): b"" for it in range(2100)}, "members"),
        ("MAX_KEPT_BYTES", {"a": b"{" * 4000}, "JSON files come to more than"),
        ("MAX_UNPACKED_BYTES", {"a": bytes(4000), "b": b""}, "unpacks to more than"),
        ("MAX_HEADER_BYTES", {"a" * 4000: b""}, "a header longer than"),
    ],
)
async def test_an_archive_is_bounded(tmp_path, monkeypatch, limit, members, problem):
    monkeypatch.setattr(archive, limit, 2048)
    assert problem in await refusal(tar_of(tmp_path / "image.tgz", members))


async def test_an_archive_cannot_ask_for_memory_or_outlast_its_survey(tmp_path, monkeypatch):
    file = tar_of(tmp_path / "image.txz", {"a": b""}, "w:xz")
    (stop := threading.Event()).set()
    with pytest.raises(oci.BadImage, match="given up"):
        archive.Archive(file, stop)
    monkeypatch.setattr(archive, "MAX_DICTIONARY_BYTES", 1 << 20)
    assert "Memory usage limit" in await refusal(file)


async def test_an_archive_reaches_nothing_outside_itself(layout, tmp_path):
    (inner := tmp_path / "inner").mkdir()
    file = tar_of(inner / "image.tgz", {"index.json": layout / "index.json", "../out.json": b"{}"})
    assert "it has no JSON file index.json" in await refusal(file)
    assert sorted(tmp_path.rglob("*")) == [inner, file]


async def test_a_layout_reaches_nothing_outside_itself_and_waits_for_no_pipe(tmp_path):
    made = Layout(tmp_path / "layout")
    image = made.image(own("a"))
    assert "a digest is not sha256" in await refusal(made.tag(one=image | {"digest": "sha256:../../index.json"}))
    assert "longer than 8 MiB" in await refusal(made.tag(one=image | {"size": 1 << 30}))
    (blob := made.folder / oci.blob_path(image["digest"])).unlink()
    os.mkfifo(blob)
    assert "it has no file blobs/" in await refusal(made.tag(one=image))


async def test_indexes_are_followed_only_so_deep(tmp_path):
    made = Layout(tmp_path / "layout")
    nested = made.image(own("a"))
    for _ in range(oci.MAX_NESTING):
        nested = made.index(nested)
    assert "deep" in await refusal(made.tag(one=nested))


async def test_one_platform_is_read_of_those_that_are_there(tmp_path):
    made = Layout(tmp_path / "layout")
    arm, amd = made.image(own("arm"), "arm64"), made.image(own("amd"))
    layout = made.tag(one=made.index(arm, amd))
    assert (await names(layout), await names(layout, platform="linux/arm64")) == (["amd"], ["arm"])
    assert "set `platform` to one of linux/arm64, linux/amd64" in await refusal(layout, platform="linux/arm")
    (layout / oci.blob_path(amd["digest"])).unlink()
    assert await names(layout) == ["arm"]


async def test_images_are_told_apart_and_a_bad_one_hides_no_other(tmp_path):
    made, inside = Layout(tmp_path / "layout"), {"url": "http://localhost:9000"}
    bad, plain = made.image({labels.DESCRIPTION: "{"}), made.image({"org.opencontainers.image.title": "nginx"})
    findings = await survey(
        made.tag(bad=bad, plain=plain, a=made.image(own("a", **inside)), b=made.image(own("b", **inside)))
    )
    assert [(it.description.name, it.endpoint) for it in merge(findings.seen)] == [("a", None), ("b", None)]
    assert [it.text.partition(":")[0] for it in findings.problems] == ["its label sova.description"]


def test_the_conventions_of_others_are_read():
    general = {f"{labels.OCI}{key}": it for key, it in {"description": "Rolls.", "version": "2", "vendor": "V"}.items()}
    assert labels.read(general) == []
    docker = "name: dice\ntitle: Dice\ncommand: [roll]\ntools:\n- {name: roll, description: Rolls one.}\n"
    for said, name, format, skills in (
        ({labels.MCP_NAME: "com.example/dice"}, "com.example/dice", "mcp", []),
        ({labels.DOCKER_SERVER: docker}, "Dice", "mcp", ["roll"]),
        ({f"{labels.OPEN_AGENT}version": "v1alpha2", f"{labels.OPEN_AGENT}name": "dice"}, "dice", "a2a", []),
    ):
        [it] = labels.read(general | said)
        assert (it.name, it.format, [skill.id for skill in it.skills]) == (name, format, skills)
        assert (it.description, it.version, it.provider.organization) == ("Rolls.", "2", "V")
        assert formats.read(it.original) == [it]
        assert b"command" not in it.original


def built_wheel(folder, files):
    project = '[project]\nname = "dice"\nversion = "3.1"\ndescription = "Rolls."\nreadme = "README.md"\n'
    system = '[build-system]\nrequires = ["hatchling"]\nbuild-backend = "hatchling.build"\n'
    code = {"dice/__init__.py": "raise SystemExit('never run')", "README.md": "<!-- mcp-name: com.example/dice -->"}
    for name, text in ({"pyproject.toml": project + system} | code | files).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    run(sys.executable, "-m", "hatchling", "build", "--target", "wheel", cwd=folder)
    return next(folder.glob("dist/*.whl"))


async def test_a_wheel_is_read(tmp_path):
    files = {"dice/.well-known/agent-card.json": json.dumps(CARD), "dice/server.json": '{"port": 80}'}
    assert [json.loads(it.original) for it in await found(built_wheel(tmp_path / "card", files))] == [CARD]
    [about] = await found(built_wheel(tmp_path / "named", {}))
    assert (about.identifier, about.description) == ("com.example/dice", "Rolls.")
    assert [(it.registry, it.name, it.version) for it in about.packages] == [("pypi", "dice", "3.1")]


@pytest.mark.parametrize(
    ("members", "method", "problem"),
    [
        ({"a/agent-card.json": " " * (formats.MAX_BYTES + 1)}, zipfile.ZIP_DEFLATED, "longer than 8 MiB"),
        ({"a/agent-card.json": "{}"}, zipfile.ZIP_BZIP2, "not packed by deflate"),
        ({"a/agent-card.json": "{"}, zipfile.ZIP_STORED, "its a/agent-card.json: "),
        ({f"{it}/agent.json": "" for it in range(wheel.MAX_DOCUMENTS + 1)}, zipfile.ZIP_STORED, "more than 16 files"),
        ({f"{it}{'x' * 60_000}": "" for it in range(300)}, zipfile.ZIP_STORED, "its list of files is longer"),
    ],
    ids=["huge", "bzip2", "malformed", "many", "listing"],
)
async def test_a_bad_wheel_is_refused(tmp_path, members, method, problem):
    with zipfile.ZipFile(file := tmp_path / "a-1-py3-none-any.whl", "w", method) as made:
        for name, text in ({"a-1.dist-info/METADATA": "Name: a"} | members).items():
            made.writestr(name, text)
    assert problem in await refusal(file)
    file.write_bytes(file.read_bytes()[:50])
    assert "cannot be read as a wheel" in await refusal(file)
