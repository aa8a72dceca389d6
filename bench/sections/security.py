"""What tokens, rules and the audit log add to a call."""

import itertools
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from statistics import median

from aiohttp import web
from joserfc import jwt
from joserfc.jwk import RSAKey

from bench import report, servers
from bench.callers import JsonRpcCaller
from bench.calls import Call
from bench.connection import HOST
from bench.load import CONNECTIONS, Load, compare
from bench.options import Options
from bench.process import free_port
from bench.replies import Task

RULES, USERS, STRANGERS = 100, 100, 25_000
"""The last is more tokens than Sova remembers, so that each is new to it whenever it comes."""
MOST_ADDED = 1.15
BARE, JUDGED = "Key; no audit of calls, no token for the agent", f"JWT, {RULES} rules, audit; {USERS} users"
COLD = "The same, with a new user on every call"


def _rules() -> dict[str, object]:
    """All are tried on each caller: the denials do not hold, and only the last permission does."""
    denials = {
        f"deny-{n}": {"deny": f"'banned-{n}' in caller.claims.groups && action == 'call'"} for n in range(RULES // 2)
    }
    teams = {
        f"team-{n}": {"allow": f"'team-{n}' in caller.claims.groups && agent.trust != ''"} for n in range(RULES // 2)
    }
    return denials | teams


@asynccontextmanager
async def _issuer(key: RSAKey) -> AsyncIterator[str]:
    async def keys(_: web.BaseRequest) -> web.Response:
        return web.json_response({"keys": [key.as_dict(private=False)]})

    runner, port = web.ServerRunner(web.Server(keys, access_log=None)), free_port()
    await runner.setup()
    try:
        await web.TCPSite(runner, HOST, port).start()
        yield f"http://{HOST}:{port}"
    finally:
        await runner.cleanup()


def _showing(tokens: Sequence[str]) -> type[JsonRpcCaller]:
    turns = itertools.cycle(tokens)

    class Users(JsonRpcCaller):
        async def send(self, call: Call, message_id: str) -> tuple[Task, float]:
            self.show(next(turns))
            return await super().send(call, message_id)

    return Users


async def run(options: Options) -> None:
    report.heading(
        "Security",
        f"Blocking calls on {CONNECTIONS} connections; {options.rounds} x {options.seconds:g} s, taken in turns. "
        f"Tokens are RS256, each call bears the next user's, and a user is let in by the last of {RULES} CEL rules.",
    )
    key = RSAKey.generate_key(2048, auto_kid=True)
    async with AsyncExitStack() as stack:
        issuer = await stack.enter_async_context(_issuer(key))
        agent = await stack.enter_async_context(servers.upstream(options.folder))
        claims = {"iss": issuer, "aud": "sova", "exp": int(time.time()) + 3600, "groups": [f"team-{RULES // 2 - 1}"]}
        tokens = [
            jwt.encode({"alg": "RS256", "kid": key.kid}, claims | {"sub": f"user-{n}"}, key) for n in range(STRANGERS)
        ]
        judged = {
            "identity": {"issuers": {"corp": {"url": issuer, "jwks": issuer, "audience": "sova"}}},
            "rules": _rules(),
        }
        cases = {
            BARE: ({"config": {"audit": {"allowed": False}}, "auth": {"identity": False}}, JsonRpcCaller),
            "Key; defaults": ({}, JsonRpcCaller),
            JUDGED: ({"config": judged}, _showing(tokens[:USERS])),
            COLD: ({"config": judged}, _showing(tokens)),
        }
        loads = {}
        for number, (name, (settings, binding)) in enumerate(cases.items()):
            (folder := options.folder / str(number)).mkdir()
            sova = await stack.enter_async_context(servers.sova(folder, agent, **settings))
            loads[name] = Load(sova.address, sova.pid, binding=binding)
        samples = await compare(loads, seconds=options.seconds, rounds=options.rounds)
    ratios = {
        name: [it.cpu_us / bare.cpu_us for it, bare in zip(taken, samples[BARE], strict=True)]
        for name, taken in samples.items()
    }
    report.table(
        ["Case", *report.LOAD_HEADER, "Against the first"],
        ([name, *report.load_cells(taken), report.spread(ratios[name])] for name, taken in samples.items()),
    )
    print(f"\n{JUDGED}: {report.verdict(f'at most {MOST_ADDED}', median(ratios[JUDGED]) <= MOST_ADDED)}.")
