"""`sova discover`, which needs no node unless it is to add what it finds, and `sova sources`."""

from __future__ import annotations

import asyncio
import base64
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NamedTuple

import typer

from sova.cli.add import read_options
from sova.cli.connect import Session, with_session
from sova.cli.describe import one_line
from sova.cli.output import say, shortened, show, show_json, show_table
from sova.cli.serve import config_file
from sova.model.errors import ConfigError
from sova.model.json import MAX_REQUEST_BYTES, Object

if TYPE_CHECKING:
    from sova.config import Config
    from sova.directory.discovered import Find
    from sova.discovery.looking import SourceSettings
    from sova.discovery.merging import Merged
    from sova.net.client import Client
    from sova.sdk.client import Sova

_OPTIONS = {"target": "TARGET", "auth": "--bearer", "options": "--option", "tls": "--target-ca"}


class _Agent(NamedTuple):
    merged: Merged
    find: Find
    view: Object


@with_session
def discover(
    session: Session,
    target: Annotated[str | None, typer.Argument(help="A domain, a URL, an image, a file or a folder.")] = None,
    local: Annotated[bool, typer.Option("--local", help="Look on the local link.")] = False,
    via: Annotated[str | None, typer.Option(metavar="MECHANISM", help="Try only this one.")] = None,
    option: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="A setting of that mechanism.")] = None,
    add: Annotated[bool, typer.Option("--add", help="Register what is found with the running Sova.")] = False,
    accept: Annotated[bool, typer.Option("--accept", help="With --add: hold none of them for review.")] = False,
    visibility: Annotated[str, typer.Option(help="With --add: private, federated or public.")] = "private",
    allow: Annotated[list[str] | None, typer.Option(metavar="RANGE", help="Add to `egress.allow`.")] = None,
    bearer: Annotated[str | None, typer.Option(envvar="SOVA_TARGET_BEARER", help="A token for the target.")] = None,
    target_ca: Annotated[Path | None, typer.Option(help="The PEM file of the target's authority.")] = None,
    timeout: Annotated[str, typer.Option(help="For the whole look. What is found by then is shown.")] = "30s",
    depth: Annotated[int | None, typer.Option(help="Links to follow in a row. Default: 4.")] = None,
    config: Annotated[
        Path | None, typer.Option("--config", "-c", envvar="SOVA_CONFIG", help="For its `egress` and `trust.roots`.")
    ] = None,
) -> None:
    """Find agents through every mechanism that applies, and show where each was seen and how far it can be trusted.

    Exits with 1 if none was found.
    """
    if local == (target is not None):
        raise typer.BadParameter("give either a TARGET or --local")
    if option and not via:
        raise typer.BadParameter("each mechanism has its own options, so give --via too")
    if accept and not add:
        raise typer.BadParameter("--accept goes with --add")
    given = {"target": "local" if local else target, "via": via, "options": read_options(option), "depth": depth}
    given |= {"timeout": timeout, "visibility": visibility}
    settings = _settings(given | {"auth": {"bearer": bearer}, "tls": target_ca and {"ca": target_ca}})
    agents, problems = asyncio.run(_look(settings, _config(config, allow or [])))
    if not session.as_json:
        _show(agents, problems)
    if add and agents:
        session.run(lambda sova: _add(sova, agents, settings, accept=accept))
    if session.as_json:
        show_json({"agents": [it.view for it in agents], "problems": problems})
    elif add:
        _show_added(session, agents)
    raise typer.Exit(0 if agents else 1)


def _settings(given: Object) -> SourceSettings:
    from sova.discovery.looking import SourceSettings
    from sova.model.settings import BadSetting

    try:
        return SourceSettings.read(given)
    except BadSetting as error:
        first, *rest = map(str, error.key or ("target",))
        where = " ".join([_OPTIONS.get(first, f"--{first}"), *(rest if first == "options" else ())])
        raise ConfigError(f"{where}: {error.problem}") from None


def _config(path: Path | None, allow: list[str]) -> Config:
    from msgspec.structs import replace

    from sova.config import Config, load
    from sova.net.egress import Block, EgressSettings

    config = load(path) if (path := config_file(path)) else Config()
    try:
        return replace(config, egress=EgressSettings(allow=(*config.egress.allow, *map(Block.parse, allow))))
    except ValueError as error:
        raise ConfigError(f"--allow: {error}") from None


async def _look(settings: SourceSettings, config: Config) -> tuple[list[_Agent], list[Object]]:
    from sova.discovery.crawler import Crawler
    from sova.discovery.looking import look
    from sova.net.client import Client

    async with AsyncExitStack() as stack:
        client = Client(config.egress)
        stack.push_async_callback(client.close)
        found, findings = await look(settings, Crawler(client, settings.route()))
        agents = [_Agent(merged, find, _view(merged, find)) for merged, find in found]
        with suppress(TimeoutError):
            await asyncio.wait_for(_check_signatures(agents, config, client), settings.timeout)
    return agents, [it._asdict() for it in findings.problems]


def _view(agent: Merged, find: Find) -> Object:
    about, endpoint = agent.description, agent.endpoint
    return {
        "title": about.name,
        "description": about.description,
        "identifier": about.identifier,
        "format": about.format,
        "endpoint": endpoint and endpoint.url,
        "protocol": endpoint and endpoint.protocol,
        "skills": [it.name or it.id for it in about.skills],
        "first_hand": bool(find.provenance.domain),
        "proofs": find.provenance.proofs,
        "signature": None,
        "seen": [{"where": it.where, "mechanisms": it.mechanisms, "proofs": it.proofs} for it in find.provenance.seen],
    }


async def _check_signatures(agents: Sequence[_Agent], config: Config, client: Client) -> None:
    from sova import formats
    from sova.security.trust.appraisal import Presented
    from sova.security.trust.verifier import Verifier

    verifier = Verifier(client, time.time)
    try:
        for agent in agents:
            url = endpoint if "://" in (endpoint := agent.view["endpoint"] or "") else ""
            if (presented := Presented(agent.find.description.original, url=url)).has_evidence:
                found = await verifier.appraise(presented, config.trust, formats.read, lenient=False)
                if found.vouches or found.problems:
                    roots = sorted({it.root for it in found.vouches})
                    agent.view["signature"] = {"roots": roots, "problems": found.problems}
    finally:
        await verifier.documents.close()


def _show(agents: Sequence[_Agent], problems: Sequence[Object]) -> None:
    if agents:
        show("\n\n".join("\n".join(_lines(it.view)) for it in agents))
    for line in _troubles(problems):
        say(f"problem: {line}")
    say(f"Agents found: {len(agents):,}.")


def _troubles(problems: Sequence[Object]) -> Iterator[str]:
    """A host that is down is one problem, however many mechanisms met it."""
    met: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    for it in problems:
        met[it["where"], it["text"]] += filter(None, [it["mechanism"]])
    for (where, text), mechanisms in met.items():
        yield one_line(f"{where}: {text}" + (f" ({', '.join(sorted(mechanisms))})" if mechanisms else ""))


def _lines(it: Object) -> Iterator[str]:
    signature = it["signature"] or {"roots": [], "problems": []}
    hand = "described by its own host" if it["first_hand"] else "not described by its own host"
    rows = {
        "about": [shortened(it["description"], 100)],
        "endpoint": [f"{it['endpoint']} ({it['protocol']})" if it["endpoint"] else "none"],
        "trust": [
            f"{hand}; proved: {', '.join(it['proofs']) or 'nothing'}",
            *(f"the root {root!r} vouches for it" for root in signature["roots"]),
            *(f"not believed: {problem}" for problem in signature["problems"]),
        ],
        "seen": [f"{place['where']} ({', '.join(place['mechanisms'])})" for place in it["seen"]],
    }
    yield one_line(shortened(it["title"], 100))
    for heading, values in rows.items():
        for index, value in enumerate(filter(None, values)):
            yield f"  {'' if index else heading:<9} {one_line(value)}"


async def _add(sova: Sova, agents: Sequence[_Agent], settings: SourceSettings, *, accept: bool) -> None:
    """An admin who names a place accepts the agents that are there, but not those that it merely points to."""
    from yarl import URL

    route, kind = settings.route(), settings.target.kind
    for batch in _batches(agents):
        origins, bodies = set(), []
        for agent in batch:
            find, is_there = agent.find, kind in ("file", "image") and len(agent.merged.best.trail) == 1
            agent.view["direct"] = False
            with suppress(ValueError):
                if (url := URL(agent.view["endpoint"] or "")).host and route.trusts(url):
                    origins.add(str(url.origin()))
                    agent.view["direct"] = True
                    is_there = kind != "local" and agent.view["first_hand"]
            about, told = find.description, find.provenance
            document = {"document": base64.b64encode(about.original).decode(), "interfaces": about.interfaces}
            sightings = {"proofs": told.proofs, "domain": told.domain, "seen": told.seen}
            bodies.append({"identity": find.identity, "accept": accept or is_there} | document | sightings)
        body = {"agents": bodies, "visibility": settings.visibility, "origins": sorted(origins)}
        for agent, entry in zip(batch, (await sova.api("POST", "discoveries", body=body))["agents"], strict=True):
            agent.view.update(name=entry["name"], held=entry["held"])


def _batches(agents: Sequence[_Agent]) -> Iterator[list[_Agent]]:
    from sova.directory.discovered import BATCH

    batch: list[_Agent] = []
    for agent in agents:
        size = sum(len(it.find.description.original) for it in (*batch, agent))
        if batch and (len(batch) == BATCH or size > MAX_REQUEST_BYTES // 4):
            yield batch
            batch = []
        batch.append(agent)
    yield batch


def _show_added(session: Session, agents: Sequence[_Agent]) -> None:
    for it in agents:
        show(f"{it.view['name']} {'is held for review' if it.view['held'] else 'is in the directory'}")
    if any(it.view["endpoint"] and not it.view["direct"] for it in agents):
        say("Calls to those that are not at the place you named pass the node's egress policy; see `egress.allow`.")
    if held := next((it.view["name"] for it in agents if it.view["held"]), None):
        say(f"Add them again with --accept, or review each: {session.command('trust', 'show', held)}")


@with_session
def sources(
    session: Session,
    refresh: Annotated[str | None, typer.Option(metavar="NAME", help="Look at this source now, and wait.")] = None,
) -> None:
    """Show the config's sources: what each holds, and what went wrong at the last look."""
    found = (
        [session.api("POST", "sources", refresh, "refresh")] if refresh else session.api("GET", "sources")["sources"]
    )
    if session.as_json:
        show_json({"sources": found})
        return
    rows = (
        (it["name"], it["state"], *_last_look(it), it["target"] + (it["via"] and f" via {it['via']}")) for it in found
    )
    show_table(("NAME", "STATE", "AGENTS", "LOOKED", "TARGET"), rows, empty="The config names no source.")
    for it in found:
        for line in _troubles(it["problems"]):
            say(f"{it['name']}: {line}")


def _last_look(source: Object) -> tuple[str, str]:
    when = source["looked_at"] and time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(source["looked_at"]))
    return "-" if source["agents"] is None else str(source["agents"]), when or "-"
