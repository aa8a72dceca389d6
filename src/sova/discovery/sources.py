"""Keeping the directory in step with the sources that the config names."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, aclosing, suppress
from typing import NamedTuple

from sova.background import Background
from sova.directory.discovered import Discovered, Find, Kept, Terms
from sova.directory.lead import Lead
from sova.discovery import mechanism
from sova.discovery.crawler import Cache, Crawler
from sova.discovery.looking import Look, SourceSettings, look
from sova.discovery.mechanism import Mechanism
from sova.discovery.pacing import light_collecting, quick_switching, release
from sova.discovery.survey import LARGE, Problem, applicable
from sova.discovery.window import Window
from sova.discovery.witness import Witness
from sova.model.errors import NotFound, SovaError
from sova.model.json import Object
from sova.net.address import without_query
from sova.net.client import Client
from sova.security.trust.appraisal import Presented

__all__ = ["SourceSettings", "Sources"]

log = logging.getLogger(__name__)

STATE, REFRESH = "sources.state", "sources.refresh"
REFRESH_PATIENCE = 600.0
"""Seconds for the lead's look, when another node has asked for it."""
RETRY = 60.0
"""Seconds after a look that failed."""
WATCH_RETRY = 10.0
REST = 0.25
"""Seconds between two looks, however much news there is."""
AGENTS_AN_INPUT = 20
"""With fewer, fetching costs more than parsing, and a source that has changed would be fetched twice for no gain."""


class _Settled(NamedTuple):
    """A look that need not be made again while its inputs, and the number of its entries, stay the same."""

    witness: Witness[Crawler]
    problems: list[Problem]
    entries: int
    signed: list[Find]
    """These are judged again all the same, since a key may have come or gone."""


def _terms(name: str, settings: SourceSettings) -> Terms:
    if not settings.partner or settings.target.url is None:
        return Terms(name, settings.visibility, settings.accept)
    headers, tls = settings.auth.as_headers(), settings.tls
    credentials: Object = {"auth": {"headers": headers}} if headers else {}
    if tls:
        credentials["tls"] = {it: file and str(file) for it in ("ca", "cert", "key") for file in [getattr(tls, it)]}
    return Terms(name, settings.visibility, settings.accept, [str(settings.target.url.origin())], credentials)


def _plan(seen: Look, kept: Mapping[str, Kept]) -> tuple[list[Find], list[str]]:
    """What to put in the directory, and the names to take out.

    An entry that was reached by a step which has now failed stays as it is, and no lesser sighting is added for it.
    """
    finds = {it.identity: it for agent, it in seen.agents if agent.endpoint or not agent.best.stands_in}
    gone, doubted = [], set()
    for identity, it in kept.items():
        find = finds.get(identity)
        if find and find.provenance.seen[0].where == it.discovered.seen[0].where:
            continue
        if seen.findings.may_have_missed(it.memo.trail):
            doubted.add(it.memo.title)
            finds.pop(identity, None)
        elif find is None:
            gone.append(it.name)
    return [it for it in finds.values() if it.identity in kept or it.description.name[:200] not in doubted], gone


class _Source:
    def __init__(self, name: str, settings: SourceSettings, discovered: Discovered, client: Client, lead: Lead) -> None:
        self.name, self.settings = name, settings
        self.state: Object = {"state": "waiting", "agents": None, "looked_at": None, "problems": []}
        self._discovered, self._client, self._cache = discovered, client, Cache()
        self._settled: _Settled | None = None
        self._due = asyncio.Event()
        self._next_look = asyncio.Event()
        """Is set at the end of the next look to begin."""
        self._background = Background()
        self._background.spawn(lead.run(_subject(name), self._keep_up))

    def _crawler(self) -> Crawler:
        return Crawler(self._client, self.settings.route(), self._cache)

    async def refresh(self) -> None:
        self._due.set()
        await self._next_look.wait()

    async def _keep_up(self) -> None:
        mechanisms = await asyncio.to_thread(lambda: {name: mechanism.load(name) for name in mechanism.installed()})
        watchers, self._settled = Background(), None  # Another node may have looked meanwhile.
        try:
            for name in applicable(self.settings.target, mechanisms):
                watchers.spawn(self._watch(name, mechanisms[name]))
            await self._keep_looking()
        finally:
            self._next_look.set()
            self._next_look = asyncio.Event()
            await watchers.close()

    async def _keep_looking(self) -> None:
        while True:
            if self._due.is_set():
                self._due.clear()
                self._cache.expire()
            ended, self._next_look = self._next_look, asyncio.Event()
            try:
                await self._look()
            finally:
                ended.set()
            await asyncio.sleep(REST)
            wait = min(self.settings.every, RETRY) if self.state["state"] == "failed" else self.settings.every
            with suppress(TimeoutError):
                async with asyncio.timeout(wait - REST):
                    await self._due.wait()

    async def _watch(self, name: str, it: Mechanism) -> None:
        settings = self.settings
        options = settings.options.get(name) or it.Finding.read(None)
        while type(it).changes is not Mechanism.changes:
            with suppress(SovaError):  # A look meets the same problem, and reports it.
                async with aclosing(it.changes(settings.target, self._crawler(), options)) as changes:
                    async for _ in changes:
                        self._due.set()
                return
            await asyncio.sleep(WATCH_RETRY)
            self._due.set()  # It may have missed some.

    async def _look(self) -> None:
        try:
            with quick_switching, ExitStack() as stack:
                problems, found = await self._follow(on_large=lambda: stack.enter_context(light_collecting))
        except Exception as error:
            if not isinstance(error, SovaError):
                log.exception("the source %r failed inside Sova", self.name)
            text = str(error) if isinstance(error, SovaError) else "Sova failed to keep it; its log has the cause"
            problems, found = [Problem("", without_query(self.settings.target.text), text)], False
        state = "ok" if not problems else "partial" if found else "failed"
        if problems and state != self.state["state"]:
            how = "was read only in part" if found else "cannot be read"
            log.warning("the source %r %s, and its entries stay: %r", self.name, how, problems[0].text)
        self.state |= {"state": state, "looked_at": time.time(), "problems": [it._asdict() for it in problems]}

    async def _follow(self, on_large: Callable[[], None]) -> tuple[list[Problem], bool]:
        """With whether any agent was seen."""
        discovered, terms = self._discovered, _terms(self.name, self.settings)
        settled, self._settled = self._settled, None
        if settled and await self._holds(settled):
            await discovered.put(
                terms, settled.signed, await discovered.kept(self.name, [it.identity for it in settled.signed])
            )
            self._settled = settled
            return settled.problems, True
        seen = await look(self.settings, self._crawler(), on_large)
        kept, found, findings = await discovered.kept(self.name), bool(seen.agents), seen.findings
        finds, gone = await asyncio.to_thread(_plan, seen, kept)
        await discovered.withdraw(self.name, gone)  # First, so that an agent which has moved can have its name again.
        await discovered.put(terms, finds, kept)
        self.state["agents"] = entries = await discovered.count(self.name)
        signed = await asyncio.to_thread(list, (it for it in finds if Presented(it.description.original).has_evidence))
        is_worth_it = len(finds) >= AGENTS_AN_INPUT * len(findings.witness) and len(signed) <= LARGE
        if found and is_worth_it and self.settings.target.kind in ("domain", "url", "file"):
            self._settled = _Settled(findings.witness, findings.problems, entries, signed)
        await asyncio.to_thread(release, finds, seen.agents, findings.seen, kept)
        return findings.problems, found

    async def _holds(self, it: _Settled) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(self.settings.timeout):
                return await self._discovered.count(self.name) == it.entries and await it.witness.holds(self._crawler())
        return False

    async def close(self) -> None:
        await self._background.close()
        self._next_look.set()


class Sources:
    def __init__(self, window: Window) -> None:
        self._discovered, self._client = window.directory.discovered, window.client
        self._lock, self._lead = window.directory.registry.lock.local, window.directory.lead
        self._sources: dict[str, _Source] = {}
        self._discovered.sources = self
        self._lead.answer(STATE, self._state)
        self._lead.answer(REFRESH, self._refresh)
        self._lead.on_change(self._settle)

    async def configure(self, given: Mapping[str, SourceSettings]) -> None:
        """Each source starts afresh, because the egress policy or a trust rule may have changed too."""
        await self.close()
        try:
            await self._discovered.settle({name: _terms(name, it) for name, it in given.items()})
        finally:
            shared = self._discovered, self._client, self._lead
            self._sources = {name: _Source(name, it, *shared) for name, it in given.items()}

    async def _settle(self) -> None:
        if self._lead.holds:
            await self._discovered.settle({name: _terms(name, it.settings) for name, it in self._sources.items()})

    async def states(self) -> list[Object]:
        return list(await asyncio.gather(*(self._lead.status(STATE, it, _subject(it)) for it in self._sources)))

    async def refresh(self, name: str) -> Object:
        state: Object = await self._lead.ask(REFRESH, self._get(name).name, _subject(name), patience=REFRESH_PATIENCE)
        return state

    def _get(self, name: str) -> _Source:
        if (source := self._sources.get(name)) is None:
            raise NotFound(f"there is no source {name!r}; `sova sources` lists them")
        return source

    async def _state(self, name: str) -> Object:
        return _state(self._get(name))

    async def _refresh(self, name: str) -> Object:
        await (source := self._get(name)).refresh()
        return _state(source)

    async def close(self) -> None:
        closing, self._sources = self._sources, {}
        async with self._lock:  # So that none is stopped between the store and the index.
            for source in closing.values():
                await source.close()


def _subject(name: str) -> str:
    return f"sources/{name}"


def _state(source: _Source) -> Object:
    target = source.settings.target
    return {"name": source.name, "target": without_query(target.text), "via": target.via} | source.state
