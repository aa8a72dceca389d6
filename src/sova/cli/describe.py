"""`sova describe`: showing a description in any format, and converting it. It needs no node."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sova.cli.output import say, shortened, show, show_json
from sova.model import json
from sova.model.errors import CallerFault, ConfigError, InvalidParams, SovaError, Unreachable

if TYPE_CHECKING:
    from sova.model.description import Description

FETCH_TIMEOUT = 20.0
"""Seconds, for all the paths that are tried."""

_WELL_KNOWN = (
    "agent-card.json",
    "agent.json",
    "ard.json",
    "ai-catalog.json",
    "mcp/server-card.json",
    "agent-descriptions",
    "wot",
    "agents.json",
    "api-catalog",
)


def describe(
    source: Annotated[str, typer.Argument(metavar="FILE_OR_URL", help="A JSON or YAML file, a URL, or - for stdin.")],
    target: Annotated[
        str | None,
        typer.Option("--as", metavar="FORMAT", help="Convert it: a2a, mcp, oasf, wot, anp, ard, openapi and more."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON; with --as, on one line.")] = False,
) -> None:
    """Show an agent's description and what is wrong with it, or convert it to another format."""
    from sova import formats

    if target is not None:
        formats.named(target)  # Before anything is fetched.
    found = read(source)
    if target is not None:
        _convert(found, target, as_json)
    elif as_json:
        from msgspec.structs import replace

        show_json({"agents": [replace(it, original=b"") for it in found]})
    else:
        show("\n\n".join("\n".join(_lines(it)) for it in found))


def read(source: str) -> list[Description]:
    """From a file, a URL, or - for stdin."""
    from sova import formats

    try:
        return _fetched(source) if re.match("https?://", source, re.IGNORECASE) else formats.read(_file(source))
    except formats.Unusable as error:
        raise InvalidParams(f"{'stdin' if source == '-' else source}: {error}") from None


def _file(source: str) -> bytes:
    from sova.formats import MAX_BYTES

    try:
        with sys.stdin.buffer if source == "-" else Path(source).open("rb") as file:
            return file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"cannot read {source}: {error.strerror}") from None


def _fetched(source: str) -> list[Description]:
    import asyncio

    from sova.net.address import HttpUrl

    try:
        url = HttpUrl.parse(source)
    except ValueError as error:
        raise ConfigError(str(error)) from None
    try:
        return asyncio.run(asyncio.wait_for(_fetch(url), FETCH_TIMEOUT))
    except TimeoutError:
        raise Unreachable(f"cannot fetch {source}: no answer within {FETCH_TIMEOUT:.0f} seconds") from None
    except CallerFault:
        raise
    except SovaError as error:
        raise Unreachable(f"cannot fetch {source}: {error}") from None


async def _fetch(source: str) -> list[Description]:
    """The URL itself or, if that is no description, the well-known paths beneath it."""
    from yarl import URL

    from sova import formats
    from sova.net.client import Client, Route

    given = URL(source)
    urls = [given]
    if not given.path.lower().endswith((".json", ".yaml", ".yml")) and "/.well-known/" not in given.path:
        base = given.raw_path.rstrip("/")
        urls += [given.with_path(f"{base}/.well-known/{it}", encoded=True, keep_query=True) for it in _WELL_KNOWN]
    client, route = Client(), Route(trusts=lambda url: url.origin() == given.origin())
    problems: list[tuple[bool, str]] = []
    try:
        for url in urls:
            accept = {"Accept": "application/json, application/yaml;q=0.9, */*;q=0.5"}
            with await client.request("GET", url, route, accept) as response:
                if response.status != 200:
                    problems.append((response.status in (401, 403), f"{url.path} answered HTTP {response.status}"))
                    continue
                if "html" in response.headers.get("content-type", ""):
                    problems.append((False, f"{url.path} is a web page"))
                    continue
                body = await response.read(formats.MAX_BYTES)
            try:
                return formats.read(body)
            except formats.Unusable as error:
                problems.append((True, f"{url.path}: {error}" if len(urls) > 1 else str(error)))
    finally:
        await client.close()
    if telling := [problem for is_telling, problem in problems if is_telling]:
        raise formats.Unusable(telling[1 if problems[0][0] and len(telling) > 1 else 0])
    raise formats.Unusable(problems[0][1] + (", and no well-known path has a description" if len(urls) > 1 else ""))


def _convert(found: list[Description], target: str, as_json: bool) -> None:
    from sova import formats

    written = [formats.write(it, target) for it in found]
    document = formats.gathered([it.document for it in written], target)
    show_json(document, indent=0 if as_json else 2)
    for description, (_, lost, added) in zip(found, written, strict=True):
        who = f"{one_line(shortened(description.name))}: " if len(found) > 1 else ""
        for heading, notes in (("odd", description.oddities), ("lost", lost), ("made up", added)):
            for note in notes:
                say(f"{who}{heading}: {one_line(note)}")
        if not lost:
            say(f"{who}Nothing was lost.")


def one_line(text: str) -> str:
    """Text from a document must not pass for a line of Sova's own."""
    return " ".join(text.split())


def _lines(it: Description) -> Iterator[str]:
    from sova import formats

    def words(*parts: str) -> str:
        return " ".join(filter(None, parts))

    endpoints = [words(way.url, f"({words(way.protocol, way.version, way.binding)})") for way in it.interfaces]
    rows = {
        "format": [f"{it.format} ({formats.named(it.format).title})"],
        "about": [it.description],
        "identifier": [it.identifier],
        "provider": [words(it.provider.organization, it.provider.url)] if it.provider else [],
        "endpoints": endpoints or ["none"],
        "links": [words(link.url, link.media_type and f"({link.media_type})") for link in it.links],
        "packages": [words(package.registry, package.name, package.version) for package in it.packages],
        "auth": [", ".join(words(hint.scheme, hint.name) for hint in it.authentication)],
        "tags": [", ".join(it.tags)],
        "facts": [json.encode(it.facts).decode()] if it.facts else [],
        "skills": [shortened(": ".join(filter(None, (s.name or s.id, s.description))), 100) for s in it.skills],
        "oddities": it.oddities or ["none"],
    }
    yield one_line(words(it.name, it.version))
    for heading, values in rows.items():
        for index, value in enumerate(filter(None, values)):
            yield f"  {'' if index else heading:<11} {one_line(value)}"
