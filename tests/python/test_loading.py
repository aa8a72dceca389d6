"""Which agents a file gives, and what is said when it gives none."""

import pytest

from sova.config import load
from sova.directory.settings import AgentSettings, Source
from sova.model.errors import ConfigError
from sova.protocols.python.loading import agent_at, with_hosted


def agent(name, options="", parameters="text: str", body="return text"):
    return f"import sova\n@sova.agent({options})\ndef {name}({parameters}):\n    {body}\n"


def served(*sources, **configured):
    settings = {name: AgentSettings.read(it) for name, it in configured.items()}
    return with_hosted(settings, [Source.parse(it) for it in sources])


def test_a_file_gives_the_agents_that_it_defines_and_shares_its_siblings(write):
    sibling = write("sibling.py", agent("borrowed") + "runs = []")
    app = write("app.py", "from sibling import borrowed, runs\nruns.append(1)\n" + agent("a") + agent("b") + "c = a")
    assert list(served(app)) == ["a", "b"]
    assert list(served(f"{app}:b", f"{app}:borrowed", sibling)) == ["b", "borrowed"]
    assert agent_at(Source.parse(sibling)).function.__globals__["runs"] == [1]


def test_files_may_have_the_name_of_each_other_or_of_a_module(write):
    files = write("a/app.py", agent("a")), write("b/app.py", agent("b")), write("c/json.py", agent("c"))
    assert list(served(*files)) == ["a", "b", "c"]


def test_a_file_is_never_given_another_folders_sibling(write):
    for folder in "ab":
        write(f"{folder}/helpers.py", "")
    with pytest.raises(ConfigError, match=r"b/helpers\.py has the name of .*a/helpers\.py"):
        served(*(write(f"{it}/app.py", "import helpers\n" + agent(it)) for it in "ab"))


def test_the_config_alone_makes_an_agent_visible_and_can_only_lower_its_concurrency(write):
    app = str(write("app.py", agent("a", "visibility='public', concurrency=4")))
    found = served(app, same={"python": app}, lower={"python": app, "concurrency": 2})
    assert {name: (it.visibility, it.concurrency) for name, it in found.items()} == {
        "a": ("public", 4),
        "same": ("private", 4),
        "lower": ("private", 2),
    }


@pytest.mark.parametrize(
    ("code", "function", "told"),
    [
        ("def plain(): ...", "", "defines no agent"),
        (agent("a"), ":b", "has no agent 'b'; choose from a"),
        ("\nimport absent_module", "", r"(?s)app\.py\", line 2.*No module named 'absent_module'"),
        ("def broken(:", "", "SyntaxError"),
        ("raise SystemExit(0)", "", "SystemExit"),
        (agent("a", "'name'"), "", "give a name as"),
        (agent("a", "name='two words'"), "", "cannot be a name"),
        (agent("a", "visibility='pubic'"), "", "did you mean `public`"),
        (agent("a", "concurrency=0"), "", "concurrency: expected 1 or more"),
        (agent("a", "tags=[1]"), "", "Expected `str`"),
        (agent("a", parameters="*words"), "", "cannot be passed by name"),
        (agent("a", parameters="it: 'Absent'"), "", "'Absent' is not defined"),
        (agent("a", parameters="it: complex"), "", "complex.*use JSON's own types"),
        ("import pydantic\n" + agent("a", parameters="it: list[pydantic.PositiveInt]"), "", "would not check `it`"),
        ("import pydantic\n" + agent("a", parameters="it: int = pydantic.Field(1)"), "", "would not check `it`"),
        (agent("a") + agent("b", "name='a'"), "", r"app\.py:b and .*app\.py:a are both named 'a'"),
        (agent("taken"), "", "an agent in the config are both named"),
    ],
)
def test_a_mistake_is_explained(write, code, function, told):
    with pytest.raises(ConfigError, match=told):
        served(f"{write('app.py', code)}{function}", taken="http://agent.test")


def test_the_config_must_choose_among_several(write):
    with pytest.raises(ConfigError, match="one of a, b"):
        served(it={"python": str(write("app.py", agent("a") + agent("b")))})


def test_reading_the_config_leaves_the_working_folder_to_hosted_threads(write, monkeypatch):
    monkeypatch.delattr("os.chdir")
    app = write("conf/app.py", agent("a"))
    agents = load(write("conf/sova.yaml", "agents: {a: {python: app.py}, b: {command: server}}")).agents
    assert (agents["a"].python.file, agents["b"].cwd) == (app, str(app.parent))
