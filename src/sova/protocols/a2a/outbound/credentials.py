"""What Sova shows an agent in a binding that has no HTTP client to do it."""

from sova.model.errors import Unreachable
from sova.net.client import Route


async def credentials(route: Route) -> dict[str, str]:
    """The agent's `auth` and who is calling, by header name."""
    changing = route.credential()
    return {**route.credentials, **route.attestation(), **(await changing.headers(route) if changing else {})}


def require_none(route: Route, advice: str) -> None:
    """For a way that others can read."""
    if route.credential() or route.credentials:
        raise Unreachable(f"its `auth` would cross the network in plain text; {advice}")
