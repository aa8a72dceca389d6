"""What tracing adds to a call."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from statistics import median

from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from bench import report, servers
from bench.connection import HOST
from bench.load import CONNECTIONS, Load, compare
from bench.options import Options
from bench.process import free_port

MOST_ADDED = 1.05
OFF, JUDGED, AWAY = "Off", "1% sampled", "100% sampled, and the collector is away"


@asynccontextmanager
async def _collector() -> AsyncIterator[tuple[str, list[int]]]:
    """Its URL, and the number of spans in each batch that it gets."""
    batches: list[int] = []

    async def take(request: web.BaseRequest) -> web.Response:
        groups = ExportTraceServiceRequest.FromString(await request.content.read()).resource_spans
        batches.append(sum(len(it.spans) for group in groups for it in group.scope_spans))
        return web.Response()

    runner, port = web.ServerRunner(web.Server(take, access_log=None)), free_port()
    await runner.setup()
    try:
        await web.TCPSite(runner, HOST, port).start()
        yield f"http://{HOST}:{port}", batches
    finally:
        await runner.cleanup()


async def run(options: Options) -> None:
    report.heading(
        "Tracing",
        f"Blocking calls on {CONNECTIONS} connections; {options.rounds} x {options.seconds:g} s, taken in turns. "
        "Spans go as OTLP over HTTP, and the CPU includes the thread that sends them.",
    )
    async with AsyncExitStack() as stack:
        agent = await stack.enter_async_context(servers.upstream(options.folder))
        configs: dict[str, dict[str, object]] = {OFF: {}}
        received = {}
        for name, share in (JUDGED, "1%"), ("100% sampled", "100%"):
            url, received[name] = await stack.enter_async_context(_collector())
            configs[name] = {"tracing": {"url": url, "sample": share}}
        configs[AWAY] = {"tracing": {"url": f"http://{HOST}:{free_port()}", "sample": "100%"}}
        loads = {}
        for number, (name, config) in enumerate(configs.items()):
            (folder := options.folder / str(number)).mkdir()
            sova = await stack.enter_async_context(servers.sova(folder, agent, config=config))
            loads[name] = Load(sova.address, sova.pid)
        samples = await compare(loads, seconds=options.seconds, rounds=options.rounds)
    ratios = {
        name: [it.cpu_us / off.cpu_us for it, off in zip(taken, samples[OFF], strict=True)]
        for name, taken in samples.items()
    }
    report.table(
        ["Tracing", *report.LOAD_HEADER, "Against the first", "Spans received"],
        (
            [name, *report.load_cells(taken), report.spread(ratios[name]), f"{sum(received.get(name, ())):,}"]
            for name, taken in samples.items()
        ),
    )
    met = median(ratios[JUDGED]) <= MOST_ADDED and any(received[JUDGED])
    print(f"\n{JUDGED}: {report.verdict(f'at most {MOST_ADDED}', met)}.")
