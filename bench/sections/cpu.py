"""What a call costs in Sova, beside nginx and gateways written on the official SDK."""

from collections.abc import Iterator
from statistics import median

from bench import report, servers
from bench.calls import MODES
from bench.load import CONNECTIONS, Load, Sample, compare
from bench.options import Options

LEAST_GAIN_ON_FORWARDER = 10
MOST_TIMES_NGINX = 20
GOAL_TIMES_NGINX = 8


async def run(options: Options) -> None:
    report.heading(
        "CPU a call",
        f"User and system time of each gateway's process tree. {CONNECTIONS} connections, requests of about "
        f"400 bytes, a new `messageId` each; {options.rounds} x {options.seconds:g} s, taken in turns. "
        "`stock` is a2a-sdk's default handler with its client, `forwarder` is the same tuned, and `passthrough` "
        "keeps no tasks.",
    )
    async with servers.running(options.folder, options.among(*servers.GATEWAYS)) as running:
        loads = {
            (mode, target): Load(server.address, server.pid, call)
            for mode, call in MODES.items()
            for target, server in running.items()
        }
        samples = await compare(loads, seconds=options.seconds, rounds=options.rounds)
    report.table(
        ["Call", "Gateway", *report.LOAD_HEADER],
        ([*case, *report.load_cells(taken)] for case, taken in samples.items()),
    )
    report.table(["Call", "CPU of", "Ratio", "Target"], _ratio_rows(samples))


def _ratio_rows(samples: dict[tuple[str, str], list[Sample]]) -> Iterator[list[str]]:
    for mode in MODES:
        for costlier, cheaper in ("sova", "nginx"), ("stock", "sova"), ("forwarder", "sova"), ("passthrough", "sova"):
            if (mode, costlier) in samples and (mode, cheaper) in samples:
                # Round by round, which cancels the machine's drift.
                pairs = zip(samples[mode, costlier], samples[mode, cheaper], strict=True)
                ratios = [above.cpu_us / below.cpu_us if below.cpu_us else float("inf") for above, below in pairs]
                yield [
                    mode,
                    f"{costlier} / {cheaper}",
                    report.spread(ratios),
                    _judge(costlier, median(ratios)),
                ]


def _judge(costlier: str, ratio: float) -> str:
    match costlier:
        case "sova":
            limit = report.verdict(f"at most {MOST_TIMES_NGINX}", ratio <= MOST_TIMES_NGINX)
            return f"{limit}; {report.verdict(f'goal of {GOAL_TIMES_NGINX}', ratio <= GOAL_TIMES_NGINX)}"
        case "forwarder":
            return report.verdict(f"at least {LEAST_GAIN_ON_FORWARDER}", ratio >= LEAST_GAIN_ON_FORWARDER)
    return "none"
