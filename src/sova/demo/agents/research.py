"""The Collaborative Research Community: its application, and the analyst and critic that fill two of its roles."""

from statistics import fmean

import sova
from sova.demo.agents.roles import Roles

ENOUGH = 200


@sova.agent
async def study(question: str) -> dict[str, object]:
    """Surveys the city's air. A sensor that is asleep finds the question in its mailbox."""
    async with Roles() as roles:
        survey = await roles.ask("crc.sensors", question)
        readings = [it["data"][0] for it in survey.data["answers"] if it["state"] == "completed"]
        summary = await roles.ask("crc.analyst", {"readings": readings})
        verdict = await roles.ask("crc.critic", summary.data)
    return {"finding": verdict.text, "hops": roles.hops}


@sova.agent
async def analyst(readings: list[float]) -> dict[str, float]:
    """Summarizes readings."""
    if not readings:
        raise sova.Reject("There are no readings.")
    return {"count": len(readings), "mean": fmean(readings)}


@sova.agent
async def critic(count: int, mean: float) -> str:
    """Judges whether a summary rests on enough evidence."""
    return f"{mean:.1f} µg/m³ of dust, from {count} readings: {'sound' if count >= ENOUGH else 'too few'}"
