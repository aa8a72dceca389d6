"""The agents that a config names, probed as Sova probes them."""

import ast
import os
import shutil
import sys
from collections.abc import Collection, Iterator
from contextlib import redirect_stdout
from pathlib import Path

from msgspec.structs import replace

from sova import formats
from sova.config import Config
from sova.directory.agent import Agent
from sova.directory.definition import Definition, masked
from sova.directory.settings import AgentSettings
from sova.doctor.connection import through
from sova.doctor.findings import Check, Findings, counted, note, ok, only, problem
from sova.infrastructure.compute.child import environment
from sova.model.errors import SovaError
from sova.net.address import without_query
from sova.protocols.registry import Protocols
from sova.security.logins import fact_of

_LOOK_CLOSER = "check its `url` and `protocol`, or look closer with `sova doctor URL`"


def checks(config: Config, protocols: Protocols, facts: Collection[str], *, run: bool) -> Iterator[Check]:
    """`facts` are the names of those in the store. With `run`, programs are started and functions imported."""
    for name, settings in config.agents.items():
        key, definition = f"agents.{name}", Definition.configured(settings, formats.read)
        if settings.python:
            yield Check(key, _function(settings, run=run), "mend the file")
        elif settings.command or settings.start:
            yield Check(key, _program(definition, protocols, run=run), "try its command by hand")
        elif why := _left_alone(settings):
            yield Check(key, only(note(f"it was not asked: {why}")))
        else:
            for url in settings.replicas:
                probe = _probe(definition, url, protocols, signed_in=fact_of(settings.replicas) in facts)
                subject = f"{key} ({without_query(url)})" if len(settings.replicas) > 1 else key
                yield Check(subject, through(url, settings.tls, probe), _LOOK_CLOSER)


def _left_alone(settings: AgentSettings) -> str:
    if not settings.replicas:
        return "it has no `url`, and nobody is contacted on the word of a description"
    if settings.dial_in:
        return "it dials in"
    if settings.kubernetes:
        return "it may be scaled to zero"
    if settings.auth.oscore:
        return "OSCORE's sequence numbers are the node's"
    return "its SLIM name is the node's" if any(it.startswith("slim:") for it in settings.replicas) else ""


async def _probe(definition: Definition, url: str, protocols: Protocols, *, signed_in: bool = False) -> Findings:
    unguarded = replace(definition.settings, review=False, verify=False)  # Judging it is the node's work.
    agent = Agent(Definition("config", unguarded, definition.described), protocols.connect)
    try:
        description = await agent.pool.replicas[masked(url)].endpoint.describe()
    except SovaError as error:
        if not (signed_in and "sova login" in str(error)):
            raise
        yield note("it is up, and was not asked further: the token from `sova login` is the node's")
        return
    agent.describe(description)
    if agent.version_problem:
        yield problem(f"calls are refused: {agent.version_problem}", "change `major_version`, once callers are ready")
        return
    spoken = definition.protocol or next((it.protocol for it in description.interfaces), description.format)
    skills = counted(len(description.skills), "skill")
    yield ok(f"{description.name!r} answers{spoken and f' in {spoken}'}, with {skills}")


async def _program(definition: Definition, protocols: Protocols, *, run: bool) -> Findings:
    settings = definition.settings
    program = (settings.command or settings.start or ("",))[0]
    path = environment(settings.env).get("PATH", os.defpath)
    if not (found := shutil.which(Path(settings.cwd or "", program) if "/" in program else program, path=path)):
        yield problem(f"there is no program {program!r} to run", "install it, or give its whole path")
    elif run and settings.command:
        async for it in _probe(definition, settings.replicas[0], protocols):
            yield it
    else:
        yield note(f"{found} is there, and was not started", "--run starts it" if settings.command else "")


async def _function(settings: AgentSettings, *, run: bool) -> Findings:
    assert settings.python is not None
    file = settings.python.file
    if run:
        from sova.protocols.python.loading import agent_at

        with redirect_stdout(sys.stderr):  # What it prints is no part of the report.
            hosted = agent_at(settings.python)
        yield ok(f"{hosted.name!r} is fit to serve")
        return
    try:
        ast.parse(file.read_bytes(), file)
    except (SyntaxError, ValueError) as error:
        yield problem(f"{file} is not Python: {error}", "mend the file")
    else:
        yield note(f"{file} is Python, and was not imported", "--run imports it")


def unasked(config: Config) -> list[str]:
    """Those of which only a node can say whether they are up."""
    return [name for name, it in config.agents.items() if it.command or it.start or it.python or _left_alone(it)]
