"""The manual's examples and tables stay true."""

import re
from pathlib import Path

import msgspec
import pytest

from sova import config
from sova.directory.settings import AgentSettings, Timeouts
from sova.infrastructure.settings import SliceSettings
from sova.security.callers import CallerSettings

ROOT = Path(__file__).parents[2]
PAGES = {
    path: path.read_text("utf-8")
    for path in (ROOT / "README.md", ROOT / "SECURITY.md", *sorted(ROOT.glob("docs/*.md")))
}
EXAMPLES = [block for text in PAGES.values() for block in re.findall(r"```yaml\n(.*?)```", text, re.DOTALL)]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.split(":")[0])
def test_every_example_config_loads_and_says_something(example, tmp_path, monkeypatch):
    monkeypatch.delenv("SOVA_SEARCH_MODEL", raising=False)
    for variable in re.findall(r"\$\{(\w+)\}", example):
        monkeypatch.setenv(variable, f"a-secret-for-{variable}".encode().hex())
    for file in re.findall(r"python: ([\w/]+\.py)", example):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).touch()
    (tmp_path / "sova.yaml").write_text(example)
    assert config.load(tmp_path / "sova.yaml") != config.Config()


@pytest.mark.parametrize("group", [config.Config, AgentSettings, Timeouts, CallerSettings])
def test_every_setting_is_in_the_manual(group):
    manual = PAGES[ROOT / "docs/configuration.md"] + PAGES[ROOT / "docs/directory.md"]
    names = [field.name for field in msgspec.structs.fields(group)]
    assert [name for name in names if not re.search(rf"[`.]{name}[`.]|^{name}:", manual, re.MULTILINE)] == []


def test_every_setting_of_a_slice_is_in_the_manual():
    manual = PAGES[ROOT / "docs/slices.md"] + PAGES[ROOT / "docs/infrastructure.md"]
    assert [it.name for it in msgspec.structs.fields(SliceSettings) if not re.search(rf"\b{it.name}[`:]", manual)] == []


def test_every_link_leads_to_a_page():
    links = [page.parent / link for page, text in PAGES.items() for link in re.findall(r"\]\(([\w/.-]+)[#)]", text)]
    assert links
    assert [link for link in links if not link.exists()] == []
