"""An emergency caller beside a flood that fills the agent, the gateway or the link, and a plot of all three."""

import os
from collections.abc import Mapping
from pathlib import Path

from bench.options import Options
from bench.sections import floods, link

COLOURS = {floods.UNLOADED: "#6b7280", floods.UNSLICED: "#d55e00", floods.SLICED: "#0072b2"}


async def run(options: Options) -> None:
    latencies = {"Agent-bound": await floods.agent_bound(options), "Gateway-bound": await floods.gateway_bound(options)}
    if os.geteuid() == 0:
        latencies["Link-bound"] = await link.measure(options)
    else:
        print("\nThe link-bound case is left out: it needs root, for network namespaces.")
    if options.plot:
        plot(latencies, options.plot)


def plot(latencies: Mapping[str, Mapping[str, list[float]]], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.2), layout="constrained")
    panels = figure.subplots(1, len(latencies), sharey=True)
    for panel, (title, cases) in zip(panels, latencies.items(), strict=True):
        for case, seconds in cases.items():
            style = "--" if case == floods.UNLOADED else "-"
            panel.ecdf([it * 1e3 for it in seconds], label=case, color=COLOURS[case], linestyle=style)
        panel.set(title=title, xscale="log", xlim=(1, 5000), xlabel="Emergency latency, ms")
        panel.xaxis.set_major_formatter("{x:,.0f}")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("Share of calls")
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "sova"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
