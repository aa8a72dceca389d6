"""Agents that run inside Sova."""

import sova


@sova.agent
def add(number: int, more: int = 41) -> dict:
    """Adds two numbers."""
    return {"sum": number + more}


@sova.agent(examples=["Hear ye"])
async def front(news: str) -> str:
    """Has the news cried."""
    async with sova.AsyncClient() as roles:
        return (await roles.call("town.crier", news)).text
