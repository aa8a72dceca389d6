"""The metrics that are read off a node's parts at each scrape."""

from collections.abc import Callable, Iterable
from itertools import islice

from sova.cluster import Cluster
from sova.cluster.census import Census
from sova.directory.agent import Agent
from sova.directory.directory import Directory
from sova.infrastructure.slices import Slices
from sova.infrastructure.turnstile import Turnstile
from sova.telemetry.metrics import Metrics

MAX_GAUGED = 1_000
"""Agents that have gauges of their own. Calls wait while a scrape reads them."""


def measure(metrics: Metrics, directory: Directory, slices: Slices, turnstile: Turnstile) -> None:
    roster, indexer = directory.roster, directory.registry.indexer

    def per_agent(name: str, meaning: str, read: Callable[[Agent], float], of: Iterable[Agent] = roster) -> None:
        metrics.scraped(name, meaning, ["agent"], lambda: (([it.name], read(it)) for it in islice(of, MAX_GAUGED)))

    def per_line(name: str, meaning: str, count: str) -> None:
        def read() -> Iterable[tuple[list[str], float]]:
            for agent in islice(roster, MAX_GAUGED):
                for its in slices:  # Those that are idle too, since an autoscaler takes no reading for no news.
                    yield [agent.name, its.name], getattr(agent.pool.admission.lines.get(its), count, 0)

        metrics.scraped(name, meaning, ["agent", "slice"], read)

    per_agent("agent_up", "Whether any replica answers.", lambda it: it.availability == "up")
    per_agent("seats_busy", "Tasks at work.", lambda it: it.pool.busy)
    per_agent("queued", "Tasks that wait for a seat.", lambda it: it.pool.queued)
    per_agent("breakers_open", "Replicas whose calls are paused.", lambda it: it.pool.broken)
    per_agent("version_refused", "Calls are refused because of `major_version`.", lambda _: 1, roster.refused)
    per_line("slice_seats_busy", "A slice's tasks at work.", "busy")
    per_line("slice_queued", "A slice's tasks that wait for a seat.", "queued")
    metrics.scraped(
        "slice_held",
        "Requests that wait for the gateway itself.",
        ["slice"],
        lambda: (([it.name], turnstile.held.get(it, 0)) for it in slices),
    )
    metrics.scraped(
        "slice_refused_total",
        "Calls that were refused as overloaded.",
        ["slice", "cause"],
        lambda: (([it.name, cause], count) for it in slices for cause, count in it.refused.items()),
    )
    metrics.gauge("task_memory_bytes", "An estimate, for tasks at work and in queues.", lambda: slices.held)
    metrics.gauge("agents_down", "Entries that are hidden from search.", lambda: len(indexer.down))
    metrics.gauge("search_loaded", "Whether the model and the index have loaded.", indexer.loaded.is_set)


def measure_cluster(metrics: Metrics, cluster: Cluster, census: Census) -> None:
    metrics.gauge("cluster_nodes", "Live nodes on the store, this one included.", lambda: len(cluster.nodes))
    metrics.gauge("cluster_lease_held", "Whether this node's lease lets it act.", lambda: cluster.ready)
    metrics.gauge("cluster_configs_differing", "Nodes whose config is not this one's.", lambda: len(census.differing))
