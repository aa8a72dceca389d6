"""The bytes that a call puts on its caller's link, and the CPU that it costs Sova, on each transport."""

from contextlib import AsyncExitStack
from uuid import uuid4

from bench import Failure, coap, report, servers
from bench.callers import Address, Caller, GrpcCaller, JsonRpc03Caller, JsonRpcCaller, RestCaller
from bench.calls import Call
from bench.load import CONNECTIONS, Load, compare, connect, together
from bench.options import Options
from bench.process import free_port
from bench.transports import Counter, Mosquitto, MqttCaller, SocketCaller

CALL = Call("What is the pressure in pump 7?")
WARM_UP, COUNTED = 20, 200
BASELINE, SMALLEST = "JSON-RPC over HTTP", "CoAP, CBOR, OSCORE"
MOST_OF_BASELINE = 0.4


async def run(options: Options) -> None:
    report.heading(
        "Bytes on the wire",
        f"A blocking call with a key, a new UUID as its message id, {len(CALL.text)} characters of text and "
        f"{len(CALL.answer)} in the answer. A relay counts the TCP or UDP payloads of {COUNTED} calls on one open "
        f"connection, after {WARM_UP} others. IP, TCP and UDP headers are left out, and only CoAP is encrypted. For "
        "MQTT it is the link from the caller to the broker, and the CPU leaves out the broker's. CPU is with "
        f"{CONNECTIONS} callers and no relay; {options.rounds} x {options.seconds:g} s. "
        "A2A's answers repeat the message in the task's history, and CoAP's do not.",
    )
    udp = free_port()
    async with AsyncExitStack() as stack:
        agent = await stack.enter_async_context(servers.upstream(options.folder))
        broker = await stack.enter_async_context(Mosquitto(options.folder))
        config = coap.settings(udp) | {"mqtt": broker.url}
        sova = await stack.enter_async_context(servers.sova(options.folder, agent, config=config))
        transports = {
            BASELINE: (JsonRpcCaller, sova.address),
            "0.3 JSON-RPC": (JsonRpc03Caller, sova.address),
            "HTTP+JSON": (RestCaller, sova.address),
            "gRPC": (GrpcCaller, sova.address),
            "WebSocket": (SocketCaller, sova.address),
            "MQTT, QoS 1": (MqttCaller, broker.address),
            "CoAP, JSON, OSCORE": (coap.JsonCaller, Address(udp)),
            SMALLEST: (coap.CborCaller, Address(udp)),
        }
        counts = {name: await _count(*way) for name, way in transports.items()}
        loads = {name: Load(address, sova.pid, CALL, binding=it) for name, (it, address) in transports.items()}
        samples = await compare(loads, seconds=options.seconds, rounds=options.rounds)
    shares = {name: sum(it) / sum(counts[BASELINE]) for name, it in counts.items()}
    report.table(
        ["Transport", "Bytes sent", "Received", "In all", "Of JSON-RPC", "CPU a call, µs"],
        (
            [
                name,
                *(f"{count:,.0f}" for count in (*it, sum(it))),
                f"{shares[name]:.0%}",
                report.spread([sample.cpu_us for sample in samples[name]]),
            ]
            for name, it in counts.items()
        ),
    )
    target = f"CoAP with CBOR at most {MOST_OF_BASELINE:.0%} of JSON-RPC over HTTP"
    print(f"\n{report.verdict(target, shares[SMALLEST] <= MOST_OF_BASELINE)}", flush=True)


async def _count(binding: type[Caller], address: Address) -> tuple[float, float]:
    """The bytes that the caller sends, and receives, for each call."""

    async def call(times: int) -> None:
        for _ in range(times):
            task, _ = await caller.send(CALL, str(uuid4()))
            task.check(CALL)

    async with Counter(address.port, after=binding is GrpcCaller) as relay, AsyncExitStack() as stack:
        caller = await connect(stack, relay.address, binding)
        await together([call(WARM_UP)])
        relay.sent = relay.received = 0
        await together([call(COUNTED)])
        if not (relay.sent and relay.received):
            raise Failure("the calls went round the relay")
        return relay.sent / COUNTED, relay.received / COUNTED
