"""A map service that both systems use: the ambulance for routes, and research for its archive. Usage: maps.py PORT"""

import asyncio
import random
import sys

import uvicorn
from fastapi import FastAPI

app = FastAPI(title="Maps", description="Finds routes, and counts past traffic.")
MINUTES = {"bridge": 6, "tunnel": 9}


@app.get("/routes", operation_id="routes")
async def routes(to: str) -> list[str]:
    """Finds the routes to a place, the quickest first. Both hospitals are across the river."""
    return sorted(MINUTES, key=MINUTES.__getitem__)


@app.get("/traffic", operation_id="traffic")
async def traffic(road: str) -> int:
    """Counts past traffic on a road."""
    await asyncio.sleep(0.05)  # It stands for a search of the archive.
    return random.randrange(10_000, 20_000)


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), log_level="warning")
