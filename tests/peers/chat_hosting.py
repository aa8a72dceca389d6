"""What the model server and the AG-UI agent share."""

import argparse
import contextlib
from collections import Counter

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

_runs, _working = Counter(), []


@contextlib.contextmanager
def journaled(text):
    _runs[text] += 1
    _working.append(text)
    try:
        yield
    finally:
        _working.remove(text)


def first_text(content):
    return content if isinstance(content, str) else next((it["text"] for it in content or () if "text" in it), "")


def serve(*routes):
    parser = argparse.ArgumentParser()
    parser.add_argument("--port", type=int, required=True)
    journal = Route("/control/journal", lambda request: JSONResponse({"runs": _runs, "working": _working}))
    app = Starlette(routes=[journal, *routes])
    uvicorn.run(app, port=parser.parse_args().port, log_level="warning", timeout_graceful_shutdown=1)
