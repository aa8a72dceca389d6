"""The application of Smart Transport and Healthcare. It names roles, and never an agent, a protocol or a slice."""

import sova
from sova.demo.agents.roles import Roles

DEEPEST = 30
"""Centimetres of water that it can drive through."""


@sova.agent
async def ambulance(emergency: str) -> dict[str, object]:
    """Takes a patient to hospital by the quickest safe way."""
    async with Roles() as roles:
        bed = await roles.ask("sth.hospital", emergency)
        routes = await roles.ask("sth.maps", skill="routes", arguments={"to": bed.text})
        water = await roles.ask("crc.roads", "How deep is the water?")  # Borrowed from the research community.
        if not (safe := [it for it in routes.data if water.data[it] <= DEEPEST]):
            raise sova.Fail("Every road is under water.")
        lights = await roles.ask("sth.signals", safe[0])
    return {"bed": bed.text, "route": safe[0], "signals": lights.text, "hops": roles.hops}
