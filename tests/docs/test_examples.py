"""The README, the tutorial and the how-tos work as written, and show what really comes."""

import getpass
import shutil
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from pathlib import Path

import pytest

from tests.docs.pages import PAGES, ROOT, blocks
from tests.docs.reader import Reader
from tests.operations.certificates import Authority
from tests.peers.oidc import OidcProvider
from tests.peers.postgres import Postgres
from tests.peers.processes import free_port_pair, require

FOLLOWED = {
    it.stem: it for it in (ROOT / "docs/tutorial.md", *sorted(ROOT.glob("docs/how-to/*.md")), ROOT / "README.md")
}
NGINX = """
daemon off;
master_process off;
user {user};
pid nginx.pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; scgi_temp_path temp; uwsgi_temp_path temp;
    include sova.conf;
}}
"""


@contextmanager
def a_proxy_and_a_provider(reader):
    require(Path(shutil.which("nginx") or "nginx"), "install nginx")
    authority, port = Authority(reader.folder / "authority"), free_port_pair()
    own = authority.issue()
    (reader.folder / "nginx.conf").write_text(NGINX.format(user=getpass.getuser()))
    with OidcProvider(reader.folder) as provider:
        reader.env |= {"CURL_CA_BUNDLE": authority.file, "BOT_SECRET": "secret"}
        reader.stand_ins |= {
            "agents.example.com": f"127.0.0.1:{port}",
            "listen 443": f"listen 127.0.0.1:{port}",
            "/etc/ssl/sova/cert.pem": own["cert"],
            "/etc/ssl/sova/key.pem": own["key"],
            "https://login.example.com": provider.url,
        }
        yield


@contextmanager
def a_database(reader):
    with Postgres() as server:
        reader.stand_ins["postgresql://sova@db.example.com/sova"] = server.url("postgres")
        yield


def its_package_installed(reader):
    """As pip would leave it, but outside the environment that other tests use."""
    [project] = [tomllib.loads(it.code) for it in blocks(PAGES[FOLLOWED["write-a-protocol"]]) if it.language == "toml"]
    (info := reader.folder / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {project['project']['name']}\nVersion: 1\n")
    groups = project["project"]["entry-points"].items()
    lines = (it for group, its in groups for it in (f"[{group}]", *map(" = ".join, its.items())))
    (info / "entry_points.txt").write_text("\n".join(lines))
    reader.env["PYTHONPATH"] = str(reader.folder)
    return nullcontext()


NEEDS = {"production": a_proxy_and_a_provider, "cluster": a_database, "write-a-protocol": its_package_installed}


def follow(name, folder):
    reader = Reader(folder)
    with NEEDS.get(name, nullcontext)(reader):
        return reader.follow(PAGES[FOLLOWED[name]])


@pytest.fixture(scope="module")
def outcomes(request, tmp_path_factory):
    """The pages that are asked for are followed side by side, since each spends much of its time waiting."""
    asked = [it.callspec.params["name"] for it in request.session.items if it.function is test_a_page_works_as_written]
    with ThreadPoolExecutor(3) as pool:
        yield {it: pool.submit(follow, it, tmp_path_factory.mktemp(it)) for it in asked}


@pytest.mark.parametrize("name", FOLLOWED)
def test_a_page_works_as_written(name, outcomes):
    assert outcomes[name].result() == PAGES[FOLLOWED[name]].count("```text") > 0


@pytest.mark.parametrize(
    ("page", "problem"),
    [("```sh\necho one\n```\n```text\ntwo...\n```", "gave:\none"), ("```sh\nfalse\ntrue\n```", "failed")],
)
def test_a_page_that_is_wrong_fails(page, problem, tmp_path):
    with pytest.raises(AssertionError, match=problem):
        Reader(tmp_path).follow(page)
