"""The city as it runs: Sova, the agents, their callers, and all that has been measured of them."""

import asyncio
import random
import signal
import time
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, NamedTuple, Self

import msgspec

from sova.background import Background
from sova.demo import settings
from sova.demo.calls import Calls
from sova.demo.processes import Processes, free_ports
from sova.demo.settings import AIR_SENSORS, CREWS, FIELD, LAB, RESEARCHERS, VEHICLE
from sova.home import Home
from sova.model import json
from sova.model.errors import SovaError
from sova.sdk.asynchronous import AsyncClient
from sova.sdk.client import Sova
from sova.sdk.results import TaskFailed
from sova.systems.plan import Member
from sova.systems.report import Report

HOSPITAL, MAPS, ROADS, SIGNALS = EMERGENCY = ("sth.hospital", "sth.maps", "crc.roads", "sth.signals")
RESEARCH = ("crc.sensors", "crc.analyst", "crc.critic", "crc.maps")
ROLES = (*EMERGENCY, *RESEARCH)
LINKS = {"GRPC": "radio", "JSONRPC": "fibre"}
"""To the signals, by the binding that each carries."""
LAST = 10
"""The niceness of what stands for other people's machines, so that it leaves the CPU to Sova."""
START_PATIENCE, CALL_PATIENCE = 90.0, 30.0
POLL, LOOK_INTERVAL = 0.05, 1.0
BUSY_PAUSE, QUIET_PAUSE = 0.15, 4.0
"""Mean seconds between a crew's trips, during the story and after it."""
STUDY_PAUSE = 4.0
MAX_TRIPS = 20_000
"""More than the longest story has."""
ROAD_NAMES = ("bridge", "tunnel")


class Trip(NamedTuple):
    began: float
    ended: float
    hospital: str
    bed: str
    route: str


class City:
    """Times are those of `time.time`, as in Sova's history."""

    def __init__(self, folder: Path, *, slices: bool) -> None:
        self.folder, self.slices, self.home = folder, slices, Home(folder / "data")
        self.url = ""
        self.calls = Calls()
        self.systems: dict[str, Report] = {}
        self.trips = deque[Trip](maxlen=MAX_TRIPS)
        """Those that were completed."""
        self.awake: dict[str, int] = {}
        self._pause = BUSY_PAUSE
        self._keys, self._trouble, self._researching = settings.new_keys(), "", False

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            self._launch(stack)
            await self._await("Sova has not started", self.home.is_serving)
            self.url = self.home.url.read_text().strip()
            self._admin = Sova(self.url, self.home.admin_key.read_text())
            self._background = Background()
            stack.push_async_callback(self._background.close)
            await self._populate()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    def _launch(self, stack: AsyncExitStack) -> None:
        port = free_ports("HOSPITAL", "CLINIC", "MAPS", "HTTP", "GRPC", "FIBRE", "RADIO")
        variables = {f"{name}_PORT": it for name, it in port.items()} | {
            "AGENTS": str(settings.HERE / "agents"),
            "SOVA_KEY": self._keys[VEHICLE],
            "SENSOR_KEY": self._keys[FIELD],
            "RESEARCH_KEYS": " ".join(self._keys[it] for it in RESEARCHERS),
        }
        self.processes = Processes(self.folder, variables)
        stack.push_async_callback(self.processes.close)
        settings.write(settings.settings(self._keys, slices=self.slices), self.folder / "sova.yaml")
        self.set_water({})
        start, outside = self.processes.start, (f"http://127.0.0.1:{port['FIBRE']}", f"127.0.0.1:{port['RADIO']}")
        start("gateway", "sova", "serve", "--listen", "127.0.0.1:0", "--data", str(self.home.path))
        start("signals", "sova.demo.agents.signals", port["HTTP"], port["GRPC"], *outside)
        start("city-hospital", "sova.demo.agents.hospital", port["HOSPITAL"])
        start("harbour-clinic", "sova.demo.agents.clinic", port["CLINIC"])
        start("maps", "sova.demo.agents.maps", port["MAPS"])
        start("fibre", "sova.demo.link", port["FIBRE"], port["HTTP"])
        start("radio", "sova.demo.link", port["RADIO"], port["GRPC"])

    async def _populate(self) -> None:
        ambulance = str(settings.HERE / "agents" / "ambulance.py")
        self.processes.start("ambulance", "sova", "connect", ambulance, "--url", self.url, "--folder", "vehicle")
        self._start_sensors("river", ["river"], 0)
        self._start_sensors("air", AIR_SENSORS, LAST)
        await self.look()
        self._background.repeat(self.look, every=LOOK_INTERVAL)
        await self._await("not every role has been filled", self._is_cast)
        await self._await("the ambulance has not dialled in", self._background.spawn(self._meet_ambulance()).done)
        self.processes.start("researchers", "sova.demo.researchers", self.url, niceness=LAST, on_line=self._on_research)
        for crew in CREWS:
            self._background.spawn(self._drive(self._keys[crew]))
        await self._await("no ambulance has arrived", lambda: self.trips and self._researching)
        self._background.spawn(self._study())

    def _start_sensors(self, kind: str, names: list[str], niceness: int) -> None:
        def count(awake: int) -> None:
            self.awake[kind] = awake

        module = "sova.demo.agents.sensors"
        self.processes.start(f"{kind}-sensors", module, self.url, kind, *names, niceness=niceness, on_line=count)

    async def _meet_ambulance(self) -> None:
        while (await self._admin.api("GET", "agents", "ambulance"))["availability"] != "up":  # noqa: ASYNC110
            await asyncio.sleep(POLL)

    def _is_cast(self) -> bool:
        roles = [it for system in self.systems.values() for it in system.plan.roles.values()]
        filled = len(roles) == len(ROLES) and all(it.members and not it.problem for it in roles)
        return filled and len(self.members("crc.sensors")) == len(AIR_SENSORS)

    async def _await(self, problem: str, condition: Callable[[], object]) -> None:
        if not await self.until(condition, START_PATIENCE):
            known = [self._trouble, *(it for system in self.systems.values() for it in system.problems)]
            raise SovaError("; ".join([f"{problem} after {START_PATIENCE:g} seconds", *filter(None, known)]))

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        """Whether it came true in time. Raises SovaError if a process stops that was not meant to."""
        deadline = time.monotonic() + seconds
        while not condition():
            self.processes.check()
            if time.monotonic() >= deadline:
                return False
            await asyncio.sleep(POLL)
        return True

    async def serve(self) -> None:
        """With little traffic, for as long as Sova runs. Whoever likes may now kill any other process."""
        self._pause = QUIET_PAUSE
        while True:
            self.processes.check("gateway")
            await asyncio.sleep(LOOK_INTERVAL)

    def members(self, role: str) -> list[Member]:
        system, _, name = role.partition(".")
        casting = self.systems[system].plan.roles.get(name)
        return list(casting.members) if casting else []

    async def member(self, role: str) -> Member:
        """On a busy machine, a role may be without one for a moment."""
        await self._await(f"{role} has no agent", lambda: self.members(role))
        return self.members(role)[0]

    def flood(self, *, on: bool) -> None:
        self.processes.signal("researchers", signal.SIGUSR1 if on else signal.SIGUSR2)

    def degrade(self, link: str) -> None:
        self.processes.signal(link, signal.SIGUSR1)

    def set_water(self, centimetres: Mapping[str, int]) -> None:
        (draft := self.folder / "gauge").write_bytes(json.encode({it: centimetres.get(it, 0) for it in ROAD_NAMES}))
        draft.replace(self.folder / "gauge.json")

    async def look(self) -> None:
        """The plan of `crc` is long, and is not asked for again once it is whole."""
        try:
            for name in ("sth",) if self.trips else ("sth", "crc"):
                self.systems[name] = msgspec.convert(await self._admin.api("GET", "systems", name), Report)
        except SovaError as error:
            self._trouble = str(error)

    async def _drive(self, key: str) -> None:
        async with AsyncClient(self.url, key) as crew:
            while True:
                began = time.time()
                if report := await self._call(crew, "ambulance", "Chest pain at Market Square"):
                    hospital = report["hops"][0]["member"]
                    self.trips.append(Trip(began, time.time(), hospital, report["bed"], report["route"]))
                await asyncio.sleep(random.uniform(0, 2 * self._pause))

    async def _study(self) -> None:
        async with AsyncClient(self.url, self._keys[LAB]) as lab:
            while True:
                await self._call(lab, "study", "How clean is the air?")
                await asyncio.sleep(STUDY_PAUSE)

    async def _call(self, client: AsyncClient, application: str, text: str) -> Any:
        """Its report, or None if it failed."""
        began = time.perf_counter()
        try:
            report = (await client.call(application, text, timeout=CALL_PATIENCE)).data
        except SovaError as error:
            self._trouble = str(error)
            self.calls.add(application, None, now=(now := time.time()))
            if isinstance(error, TaskFailed) and (role := error.result.status.partition(":")[0]) in ROLES:
                self.calls.add(role, None, now=now)
            return None
        self.calls.add(application, time.perf_counter() - began, now=(now := time.time()))
        for hop in report["hops"]:
            self.calls.add(hop["role"], float(hop["seconds"]), now=now)
        return report

    def _on_research(self, ended: list[tuple[str, float | None]]) -> None:
        self._researching, now = True, time.time()
        for role, seconds in ended:
            self.calls.add(role, seconds and float(seconds), now=now)
