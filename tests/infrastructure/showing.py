"""Short ways to set services up, and to read what a node shows of them."""

from sova.model.call import Caller, Standing
from tests.calls.harness import KEYS, until

CALLERS = {"alice": {"key": KEYS["alice"], "slice": "hers"}, "bob": {"key": KEYS["bob"]}}


def using(service, *, public_url=None, **settings):
    """Alice's slice uses the service "net". Bob is in the default slice."""
    hers = {"profile": "urllc", "uses": "net", **settings}
    return {"callers": CALLERS, "slices": {"hers": hers}, "infrastructure": {"net": service}, "public_url": public_url}


def view(sova):
    return sova.node.site.infrastructure.view(Caller("sova", "admin", Standing.ADMIN))


def problems(sova):
    return "; ".join(problem for it in view(sova)["slices"] for problem in it["problems"])


def standings(sova):
    return [it["standing"] for service in view(sova)["services"] for it in service["reservations"]]


async def stands(sova, *wanted):
    await until(lambda: standings(sova) == list(wanted))
