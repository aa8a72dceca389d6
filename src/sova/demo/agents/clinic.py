"""A clinic whose front desk speaks OpenAI-style chat, as a model server would. Usage: clinic.py PORT"""

import itertools
import sys

import uvicorn
from fastapi import FastAPI

app = FastAPI(openapi_url=None)
beds = itertools.cycle(range(1, 13))


@app.get("/v1/models")
async def models() -> dict[str, object]:
    return {"object": "list", "data": [{"id": "front-desk", "object": "model"}]}


@app.post("/v1/chat/completions")
async def chat() -> dict[str, object]:
    message = {"role": "assistant", "content": f"Harbour Clinic, bed {next(beds)}"}
    return {"object": "chat.completion", "choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}


if __name__ == "__main__":
    uvicorn.run(app, port=int(sys.argv[1]), log_level="warning")
