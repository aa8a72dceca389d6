"""What any page shows is well formed: its configs load, its commands parse, and its links lead somewhere."""

import ast
import functools
import re
import shlex
from collections import Counter

import pytest
import typer

import sova
from docs.generate.markdown import anchor
from sova import config, plugin
from sova.cli import app
from tests.docs.pages import CONFIGS, PAGES, ROOT, every, prose

COMMAND = typer.main.get_command(app)


@pytest.mark.parametrize("place", CONFIGS)
def test_a_config_loads_and_says_something(place, tmp_path, monkeypatch):
    example = CONFIGS[place]
    monkeypatch.delenv("SOVA_SEARCH_MODEL", raising=False)
    for variable in re.findall(r"\$\{(\w+)\}", example):
        secret = f"a-secret-for-{variable}".encode().hex()
        monkeypatch.setenv(variable, "postgresql://db/sova" if variable == "SOVA_STORE" else secret)
    for file in re.findall(r"python: ([\w/]+\.py)", example):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).touch()
    (tmp_path / "sova.yaml").write_text(example)
    assert config.load(tmp_path / "sova.yaml") != config.Config()


def problem_with(words, *, whole):
    """A command in running text is often not `whole`: it leaves out its arguments."""
    command = COMMAND
    while words and words[0] in getattr(command, "commands", ()):
        command, words = command.commands[words[0]], words[1:]
    if not whole:
        known = {it for parameter in command.params for it in (*parameter.opts, *parameter.secondary_opts)}
        wrong = [it for it in words if it.startswith("--") and it.partition("=")[0] not in {*known, "--help"}]
        wrong += [it for it in words[:1] if hasattr(command, "commands") and re.fullmatch("[a-z]+", it)]
        return wrong and f"there is no {wrong[0]}"
    try:
        given, extra, _ = command.make_parser(typer.Context(command)).parse_args(list(words))
    except Exception as error:  # noqa: BLE001 - typer does not export the class
        return str(error)
    missing = [it.name for it in command.params if it.required and not given.get(it.name)]
    return f"{extra} is too much" if extra else missing and f"{missing} is missing"


def commands_in(script):
    """The arguments of each `sova`, up to whatever the shell takes for its own."""
    start = r"(?:^|\$\(|[|;&]|^ *\w+=\S+|exec \S+) *sova "
    for line in re.findall(rf"{start}(.*)", script.replace("\\\n", " "), re.MULTILINE):
        lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
        lexer.whitespace_split, words = True, []
        for word in lexer:
            if word and not word.strip("();<>|&"):
                break
            words.append(word)
        yield words


def test_every_command_in_a_block_parses():
    commands = [(place, it) for place, script in every("sh").items() for it in commands_in(script)]
    assert len(commands) > 80
    assert [(place, it, problem) for place, it in commands if (problem := problem_with(it, whole=True))] == []


def test_every_command_in_the_text_exists():
    named = [(page.name, it) for page, text in PAGES.items() for it in re.findall(r"`sova\s([^`]+)`", prose(text))]
    assert len(named) > 100
    assert [(page, it, problem) for page, it in named if (problem := problem_with(it.split(), whole=False))] == []


@pytest.mark.parametrize("words", ["cal x", "keys make x", "call x --ned y", "keys create", "remove a b"])
def test_a_wrong_command_is_noticed(words):
    assert problem_with(words.split(), whole=True)


def test_every_python_block_compiles_and_names_only_what_sova_has():
    for place, code in every("python").items():
        tree = compile(code, place, "exec", ast.PyCF_ONLY_AST | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
        used = {it.attr for it in ast.walk(tree) if isinstance(it, ast.Attribute) and ast.unparse(it.value) == "sova"}
        assert used <= set(sova.__all__), place


def test_the_page_on_protocols_names_all_that_one_may_import():
    words = set(re.findall(r"\w+", PAGES[ROOT / "docs/how-to/write-a-protocol.md"]))
    assert [it for it in plugin.__all__ if it not in words] == []


@functools.cache
def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose(page.read_text("utf-8")), re.MULTILINE)
    counts = Counter(anchor(re.sub(r"\]\(.*?\)", "", it)) for it in headings)
    return {f"{it}-{at}" if at else it for it, count in counts.items() for at in range(count)}


def test_every_link_leads_to_a_page_and_a_heading():
    texts = PAGES | {ROOT / "CHANGELOG.md": (ROOT / "CHANGELOG.md").read_text("utf-8")}
    links = [
        (page, *it) for page, text in texts.items() for it in re.findall(r"\]\(([^():#]*)#?([^()/]*)\)", prose(text))
    ]
    broken = []
    for page, path, heading in links:
        target = page.parent / path if path else page
        if not target.exists() or (heading and heading not in anchors_of(target)):
            broken.append(f"{page.relative_to(ROOT)}: {path}#{heading}")
    assert len(links) > 300
    assert broken == []


def test_the_readme_leads_to_every_page():
    linked = {ROOT / it for it in re.findall(r"\]\(([\w/.-]+)", PAGES[ROOT / "README.md"])}
    assert [it.name for it in PAGES if it not in linked] == ["README.md"]
