"""What a call costs through each of Sova's inbound A2A bindings."""

from bench import report, servers
from bench.callers import GrpcCaller, JsonRpc03Caller, JsonRpcCaller, RestCaller
from bench.load import CONNECTIONS, Load, compare
from bench.options import Options

BINDINGS = {
    "1.0 JSON-RPC": JsonRpcCaller,
    "1.0 HTTP+JSON": RestCaller,
    "0.3 JSON-RPC": JsonRpc03Caller,
    "1.0 gRPC": GrpcCaller,
}


async def run(options: Options) -> None:
    report.heading(
        "Inbound bindings",
        f"Blocking calls through Sova to an agent that speaks 1.0 JSON-RPC. {CONNECTIONS} connections; "
        f"{options.rounds} x {options.seconds:g} s. The gRPC client is much heavier than the others, "
        "which lowers its rate.",
    )
    async with servers.upstream(options.folder) as agent, servers.sova(options.folder, agent) as sova:
        loads = {name: Load(sova.address, sova.pid, binding=binding) for name, binding in BINDINGS.items()}
        samples = await compare(loads, seconds=options.seconds, rounds=options.rounds)
    report.table(
        ["Binding", *report.LOAD_HEADER],
        ([name, *report.load_cells(taken)] for name, taken in samples.items()),
    )
