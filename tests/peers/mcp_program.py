"""A server of the handshake era on standard input and output, which starts at once and misbehaves on request.

Its argument says what it does about a method that it does not know: refuse, ignore or crash.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

TOOL = {"name": "act", "inputSchema": {"type": "object", "properties": {"message": {"type": "string"}}}}
HELLO = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "it", "version": "1"}}


def say(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def act(request_id, params):
    match params["arguments"]["message"]:
        case "crash":
            os._exit(3)
        case "garbage":
            print('{"jsonrpc": "2.0", "id": ', flush=True)
        case "hang":
            say(method="notifications/progress", params={**params["_meta"], "progress": 0})
        case "block":
            say(method="notifications/progress", params={**params["_meta"], "progress": 0})
            time.sleep(60)
        case "noise":
            print("y\n" * 100_000 + '[INFO] "jsonrpc"')
            print(json.dumps([{"jsonrpc": "2.0", "id": request_id, "result": {"content": []}}]), flush=True)
        case "pings":
            print("\n".join(json.dumps({"jsonrpc": "2.0", "id": it, "method": "ping"}) for it in range(20)), flush=True)
            say(id=request_id, result={"content": []})
        case "leak":
            say(id=request_id, error={"code": -32603, "message": f"bad token {os.environ['TOKEN']}"})
        case "ask":
            say(id="q", method="elicitation/create", params={"message": "Sure?", "requestedSchema": {}})
        case "later":
            say(id=request_id, result={"content": []})
            say(id="r", method="roots/list")
        case word:
            child = subprocess.Popen(["sleep", "600"]).pid if word == "fork" else None
            about = {
                "pid": os.getpid(),
                "child": child,
                "env": dict(os.environ),
                "cwd": str(Path.cwd()),
                "heard": heard,
            }
            say(id=request_id, result={"content": [], "structuredContent": about})


heard, asker = [], None
print("Starting up.", flush=True)
for line in sys.stdin:
    message = json.loads(line)
    heard.append(method := message.get("method", "response"))
    if method == "initialize" and "wrong" in message["params"]["capabilities"]:
        say(id=message["id"], error={"code": -32602, "message": "Wrong capabilities."})
    elif method in ("initialize", "tools/list"):
        say(id=message["id"], result=HELLO if method == "initialize" else {"tools": [TOOL]})
    elif message.get("id") == "q" and "error" in message:
        say(id=asker, error=message["error"])
    elif method == "tools/call":
        asker = message["id"]
        act(message["id"], message["params"])
    elif "id" in message and method != "response" and sys.argv[1] != "ignore":
        assert sys.argv[1] == "refuse"
        say(id=message["id"], error={"code": -32601, "message": "Method not found"})
