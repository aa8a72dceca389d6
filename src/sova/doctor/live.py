"""What only a running node knows, and whether `public_url` leads to it."""

from collections.abc import Collection, Iterator

from yarl import URL

from sova.config import Config
from sova.doctor.connection import connect
from sova.doctor.findings import Check, Finding, Findings, note, ok, only, problem, warning
from sova.doctor.visit import Visitor
from sova.model.errors import SovaError
from sova.model.json import Object
from sova.net.client import Client
from sova.sdk.client import Sova
from sova.sdk.location import Whereabouts

KEYS = "/.well-known/jwks.json"
"""It needs no key, and tells one Sova from another."""
MAX_ASKED = 1000


def health(agent: Object, subject: str = "") -> Finding | None:
    """Of an agent as the management API has it. None if all is well."""
    if agent.get("visibility") == "held":
        return warning("Sova holds it for review", f"see why with `sova trust show {agent['name']}`", subject=subject)
    if agent.get("availability") in ("down", "queueing"):
        report = problem if agent["availability"] == "down" else warning
        text, _, remedy = f"Sova cannot reach it: {agent.get('problem')}".partition("; ")
        return report(text, remedy or "start it, or correct its address in Sova", subject=subject)
    return None


def checks(config: Config, where: Whereabouts | None, client: Client, unasked: Collection[str]) -> Iterator[Check]:
    if where and config.tls and config.tls.client_ca and not (where.tls and where.tls.cert):
        yield Check("node", only(note("it is running, and was not asked", "give a client certificate with --cert")))
        return
    if where:
        yield Check("node", _node(where, config, client, unasked), "see its log")
    if config.public_url:
        yield Check("public_url", _public_url(config.public_url, where, client))


async def _node(where: Whereabouts, config: Config, client: Client, unasked: Collection[str]) -> Findings:
    """It speaks for the agents that the config does not name, and for those in it that were left `unasked`."""
    ready = await Visitor(client, URL(where.url), {}, where.tls).ask("GET", URL(f"{where.url}/readyz"))
    if ready.status == 200:
        yield ok(f"Sova is running at {where.url}")
    else:
        yield problem(f"Sova is running, and is not ready: {ready.object.get('status')}", "see its log")
    if config.listen.port not in (0, URL(where.url).port):
        yield note(
            f"it does not listen at {config.listen}", "restart it, or give the --listen that it was started with"
        )
    listed = await Sova(*where).api("GET", "agents", limit=MAX_ASKED)
    for agent in listed["agents"]:
        name = agent["name"]
        is_news = name not in config.agents or name in unasked or agent["visibility"] == "held"
        if is_news and (found := health(agent, f"agents.{name}")):
            yield found
    if listed["cursor"]:
        yield note(f"only its first {MAX_ASKED:,} agents were looked at", "`sova agents` lists the rest")


async def _public_url(url: str, where: Whereabouts | None, client: Client) -> Findings:
    """Callers may reach what this machine cannot, so only a wrong answer is a problem."""
    public = URL(url.rstrip("/") + KEYS)
    reached = await connect(public, None, "SSL_CERT_FILE")
    if reached.level == "problem" and where is None:
        yield note(reached.text, "run this again once Sova is up")
    elif reached.level == "problem":
        yield warning(reached.text, reached.remedy)
    elif reached.level == "warning" or where is None:
        yield reached
    if reached.level == "problem" or where is None:
        return
    own = await Visitor(client, URL(where.url), {}, where.tls).ask("GET", URL(where.url + KEYS))
    try:
        seen = await Visitor(client, public, {}, None).ask("GET", public)
    except SovaError as error:
        yield warning(f"it cannot be asked from here: {error}", "try it from a caller's machine")
        return
    if seen.status != 200 or "keys" not in seen.object:
        remedy = "have the proxy pass every path beneath it on to Sova, without the prefix, and with no redirect"
        yield problem(f"it does not lead to Sova: {KEYS} beneath it gives {seen.gist}", remedy)
    elif seen.object != own.object:
        yield problem("it leads to another Sova", "write this one's address, or correct the proxy")
    else:
        yield ok(f"{url} leads to this Sova")
