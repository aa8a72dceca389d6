"""Reads a YAML file of settings, and tells each mistake by its line. No message quotes a value."""

import os
import re
import warnings
from collections.abc import Callable, Iterator
from datetime import date
from pathlib import Path
from typing import Any, TypeVar

from ruamel.yaml import YAML
from ruamel.yaml.constructor import DuplicateKeyError
from ruamel.yaml.error import MarkedYAMLError, YAMLError, YAMLWarning
from ruamel.yaml.scalarbool import ScalarBoolean

from sova.model.errors import ConfigError
from sova.model.paths import relative_to
from sova.model.settings import VARIABLE, BadSetting, Key

T = TypeVar("T")

MAX_BYTES = 8 * 2**20
MAX_VALUES = 1_000_000
"""With every alias written out. Nine lines of aliases can stand for a billion."""
MAX_TOLD = 20
"""Mistakes in one message."""

_QUOTED_WORD = re.compile(r"(?:(?<=alias)|(?<=handle)|(?<=anchor)|(?<=tag)) ['\"].*")
_NOT_TEXT = re.compile("[\ud800-\udfff]")
_CURLY_QUOTED = re.compile("[\u2018\u201a\u201c\u201e].*[\u2018\u2019\u201c\u201d]")


class Mistakes(ConfigError):
    def __init__(self, each: list[str]) -> None:
        more = [f"and {len(each) - MAX_TOLD:,} more, which `sova doctor` lists"] if len(each) > MAX_TOLD else []
        super().__init__("\n".join([*each[:MAX_TOLD], *more]))
        self.each = each


def load(read: Callable[[Any], T], path: Path, *, acts: bool = False) -> T:
    """Raises ConfigError, which names the file, and each mistake's line, key and likely fix.

    Unless `read` `acts` on the settings, it is also given those that lack a variable, to find the other mistakes.
    """
    document, found = _parse(path), _Values()
    try:
        values = found.plain(document, ())
        if not (acts and found.mistakes):
            with relative_to(path.parent):
                settings = read(values)
    except BadSetting as error:
        found.add_unrelated(error.each)
    if found.mistakes:
        raise Mistakes([f"{path}:{_line(document, it.key)}: {it}" for it in found.mistakes])
    return settings


def _parse(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise ConfigError(f"{path} is longer than {MAX_BYTES >> 20} MiB; add agents with `sova add` or `sources`")
        yaml = YAML()
        yaml.preserve_quotes = True
        with warnings.catch_warnings(action="ignore", category=YAMLWarning):  # They quote the line.
            return yaml.load(content)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except DuplicateKeyError as error:
        named = re.match(r'found duplicate key "([\w.@-]+)"', error.problem or "")  # It goes on to quote the values.
        twice = f"`{named[1]}`" if named else "this key"
        raise ConfigError(f"{path}:{error.problem_mark.line + 1}: {twice} is given twice; remove one") from None
    except MarkedYAMLError as error:
        raise ConfigError(f"{path}:{_explained(error, content)}") from None
    except YAMLError:
        raise ConfigError(f"{path}: this is not YAML text; save it as UTF-8") from None
    except RecursionError:
        raise ConfigError(f"{path}: no setting is nested this deeply") from None
    except (ValueError, LookupError, TypeError, AttributeError, AssertionError, OverflowError):  # The parser's own.
        raise ConfigError(f"{path}: YAML takes a value here for a date, a number or a tag; put it in quotes") from None


def _explained(error: MarkedYAMLError, content: bytes) -> str:
    """The parser's own text quotes the line and words from it, which may hold a secret."""
    if pasted := re.search(rb"(?m)^[^#\n]*\xc2\xa0", content):
        line = content.count(b"\n", 0, pasted.start()) + 1
        return f"{line}: this line has a no-break space; type a plain one"
    unclosed = re.search("quoted|flow|simple key", error.context or "")  # The parser notices only lines later.
    line = ((unclosed and error.context_mark) or error.problem_mark or error.context_mark).line + 1
    return (
        f"{line}: this is not valid YAML ({_QUOTED_WORD.sub('', str(error.problem))}); indent with spaces, close every "
        'bracket and quote, and put quotes around a value with symbols, such as "${NAME}"'
    )


class _Values:
    """Replaces `${NAME}` in values from the environment, after parsing, so that a variable stays text."""

    def __init__(self) -> None:
        self.mistakes: list[BadSetting] = []
        self._left = MAX_VALUES

    def plain(self, value: Any, key: Key) -> Any:
        self._left -= 1
        if self._left < 0:
            raise BadSetting((), f"with its aliases written out, it has more than {MAX_VALUES:,} values")
        if len(key) > (32 if key[2:3] == ("description",) else 8):
            raise BadSetting(key[:2], "no setting is nested this deeply")
        if isinstance(value, dict):
            names = (str(it) if isinstance(it, str) else it for it in value if self._is_name(it, key))
            return {name: self.plain(value[name], (*key, name)) for name in names}
        if isinstance(value, list):
            return [self.plain(item, (*key, index)) for index, item in enumerate(value)]
        if isinstance(value, str):
            return self._text(value, key)
        if isinstance(value, bool | ScalarBoolean):  # The parser has kinds of its own, which msgspec does not take.
            return bool(value)
        if isinstance(value, int | float):
            return int(value) if isinstance(value, int) else float(value)
        if value is None or isinstance(value, date):
            return value
        self.mistakes.append(BadSetting(key, "YAML takes what begins with ! for a tag; put it in quotes"))
        return None

    def _is_name(self, name: Any, key: Key) -> bool:
        """YAML would make 7 of `007`, and 1.1 of `1.10`."""
        if type(name) is int or (isinstance(name, str) and not _NOT_TEXT.search(name)):
            return True
        if isinstance(name, int | float | date) and YAML().representer.represent_data(name).value == str(name):
            return True
        problem = "YAML does not take a key here for text; put it in quotes"
        self.mistakes.append(BadSetting(key, problem, unspoken=(name,)))
        return False

    def _text(self, text: str, key: Key) -> str:
        def lookup(match: re.Match[str]) -> str:
            if match[1]:
                return match[0][1:]
            if not match[2].isidentifier():
                problem = "write a variable as ${NAME}, with no default, or $${ for the text itself"
            elif not os.environ.get(match[2]):
                problem = f"the environment variable {match[2]} is not set; export it before starting Sova"
            else:
                return os.environ[match[2]]
            self.mistakes.append(BadSetting(key, problem))
            return match[0]

        is_bare = not getattr(text, "style", "")
        if is_bare and _CURLY_QUOTED.fullmatch(text) and not {"description", "examples"}.intersection(key):
            self.mistakes.append(BadSetting(key, "YAML takes curly quotes for part of the value; type plain ones"))
        if _NOT_TEXT.search(text := VARIABLE.sub(lookup, str(text))):
            self.mistakes.append(BadSetting(key, "this is not UTF-8 text"))
            return ""
        return text

    def add_unrelated(self, mistakes: list[BadSetting]) -> None:
        """A value that lacks its variable is bound to be wrong, and so may be all that holds it."""
        spoilt = {it for mistake in self.mistakes for it in _holders(mistake.key)}
        own = {it.key for it in self.mistakes}
        self.mistakes += [it for it in mistakes if it.key not in spoilt and own.isdisjoint(_holders(it.key))]


def _holders(key: Key) -> Iterator[Key]:
    return (key[:length] for length in range(1, len(key) + 1))


def _line(document: Any, key: Key) -> int:
    """The line of the key, or of as much of it as the file spells out."""
    line = 0
    for step in key:
        try:
            line, document = document.lc.key(step)[0], document[step]
        except (AttributeError, LookupError, TypeError):
            break
    return line + 1
