"""How the cost of a call grows with the size of its text and the length of its stream, in each protocol."""

from collections.abc import Mapping
from contextlib import AsyncExitStack
from dataclasses import replace
from statistics import median

from bench import Failure, report, servers
from bench.calls import Call, Script
from bench.load import Load
from bench.options import Options
from bench.protocols import A2A, EVERY_AGENT, EVERY_CALLER, gateway
from bench.transports import Mosquitto, MqttCaller

TEXT_BYTES = {"400 B": 400, "64 KiB": 2**16, "1 MiB": 2**20, "16 MiB": 2**24 - 2**12}  # The rest is the envelope's.
EVENTS = (1, 1000, 10_000, 100_000)
LINE = "A line of the answer\n"
MQTT, MQTT_BYTES = "A2A MQTT", 4 * 2**20
UNSTREAMED = ("WoT", "ANP", "Agora", "OpenAPI")
MOST_GROWTH = 1.5
SHARE_OF_SECONDS = 1 / 10  # For one turn, of which a round has a hundred.
BYTES_A_TURN = 32 * 2**20  # Sova stores what it carries, so this bounds the disk that a run takes.


async def texts(options: Options) -> None:
    report.heading("Large texts", _method(options, "A text goes to the agent and comes back", "byte"))
    calls = {label: Call("x" * size, Script(echo=True)) for label, size in TEXT_BYTES.items()}
    await _measure(options, calls, [*EVERY_CALLER, MQTT], list(EVERY_AGENT))


async def events(options: Options) -> None:
    what = f"The agent streams lines of {len(LINE)} bytes, and the caller gets a stream"
    report.heading("Long streams", _method(options, what, "event"))
    calls = {f"{count:,}": Call(LINE * count, Script(echo=True), stream=True) for count in EVENTS}
    callers = [it for it in (*EVERY_CALLER, MQTT) if it not in UNSTREAMED]
    await _measure(options, calls, callers, [it for it in EVERY_AGENT if it not in (*UNSTREAMED, "AConP")])


def _method(options: Options, what: str, unit: str) -> str:
    return (
        f"{what}. Each cell is the gateway's CPU for a call, in ms, on one connection; {options.rounds} x "
        f"{options.seconds * SHARE_OF_SECONDS:.2g} s, or one call if that is longer. Growth is the cost of each {unit} "
        f"in the largest against that in the next largest, and should be at most {MOST_GROWTH}."
    )


async def _measure(options: Options, calls: Mapping[str, Call], callers: list[str], agents: list[str]) -> None:
    async with AsyncExitStack() as stack:
        upstream = await stack.enter_async_context(servers.upstream(options.folder))
        broker = await stack.enter_async_context(Mosquitto(options.folder, "max_queued_messages 0"))
        sova = await stack.enter_async_context(gateway(options.folder, upstream, mqtt=broker.url))
        nginx = await stack.enter_async_context(servers.nginx(options.folder, upstream))

        def through_sova(caller: str, agent: str) -> Load:
            door, binding = (broker, MqttCaller) if caller == MQTT else (sova, EVERY_CALLER[caller])
            return Load(replace(door.address, agent=EVERY_AGENT[agent][0]), sova.pid, binding=binding)

        pairs = [(it, A2A) for it in callers] + [(A2A, it) for it in agents]
        ways = {("nginx", ""): Load(nginx.address, nginx.pid)} | {it: through_sova(*it) for it in pairs}
        rows = [[*way, *await _cells(way, load, calls, options)] for way, load in ways.items()]
    report.table(["Caller", "Agent", *calls, "Growth", "The largest's time, ms"], rows)


async def _cells(way: tuple[str, str], load: Load, calls: Mapping[str, Call], options: Options) -> list[str]:
    most = MQTT_BYTES if way[0] == MQTT else float("inf")
    loads = [
        replace(load, call=it, connections=1, max_calls=BYTES_A_TURN // len(it.text))
        for it in calls.values()
        if len(it.text) < most
    ]
    seconds = options.seconds * SHARE_OF_SECONDS
    try:
        await loads[0].run(seconds)
        rounds = [[await it.run(seconds) for it in loads] for _ in range(options.rounds)]
    except Failure as failure:
        raise Failure(f"{way}: {failure}") from failure
    costs = [median(it.cpu_us / 1e3 for it in samples) for samples in zip(*rounds, strict=True)]
    growth = (costs[-1] / len(loads[-1].call.text)) / (costs[-2] / len(loads[-2].call.text))
    return [
        *map(report.number, costs),
        *["refused"] * (len(calls) - len(loads)),
        f"**{growth:.2f}**" if growth > MOST_GROWTH else f"{growth:.2f}",
        report.number(median(it[-1].p50_ms for it in rounds)),
    ]
