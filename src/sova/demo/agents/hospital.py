"""A hospital with an ordinary HTTP API. Sova calls it from its OpenAPI document. Usage: hospital.py PORT"""

import itertools
import sys

import uvicorn
from fastapi import FastAPI
from fastapi.responses import PlainTextResponse

app = FastAPI(title="City Hospital", description="Allocates emergency beds at City Hospital.")
beds = itertools.cycle(range(1, 41))


@app.post("/admissions", operation_id="admit", response_class=PlainTextResponse)
async def admit(emergency: str) -> str:
    """Allocates an emergency bed."""
    return f"City Hospital, bed {next(beds)}"


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), log_level="warning")
