"""The callers and the echoing agents of each protocol, and a Sova that has all those agents behind it."""

from pathlib import Path

from bench import servers
from bench.callers import GrpcCaller, JsonRpc03Caller, JsonRpcCaller, RestCaller
from bench.connection import HOST
from bench.other_callers import (
    AconpCaller,
    AcpCaller,
    AgoraCaller,
    AgUiCaller,
    AnpCaller,
    ChatCaller,
    McpCaller,
    OldMcpCaller,
    WotCaller,
)
from bench.process import Server
from bench.runs import ACONP_ID
from bench.transports import SocketCaller

A2A = "A2A"
CALLERS = {
    A2A: JsonRpcCaller,
    "MCP": McpCaller,
    "OpenAI-style": ChatCaller,
    "AG-UI": AgUiCaller,
    "WoT": WotCaller,
    "ACP": AcpCaller,
    "AConP": AconpCaller,
    "ANP": AnpCaller,
    "Agora": AgoraCaller,
}
AGENTS = {  # Each one's protocol, which is also its name, and its path at the upstream.
    A2A: ("a2a", "/echo"),
    "MCP": ("mcp", "/mcp"),
    "OpenAI-style": ("openai", "/v1"),
    "AG-UI": ("agui", "/agui"),
    "OpenAPI": ("openapi", "/openapi.json"),
    "WoT": ("wot", "/thing"),
    "ACP": ("acp", "/acp/agents/echo"),
    "AConP": ("aconp", f"/aconp/agents/{ACONP_ID}"),
    "ANP": ("anp", "/anp"),
    "Agora": ("agora", "/agora"),
}
OTHER_CALLERS = {  # Bindings and versions that the pairs leave out.
    "A2A HTTP+JSON": RestCaller,
    "A2A 0.3": JsonRpc03Caller,
    "A2A gRPC": GrpcCaller,
    "A2A WebSocket": SocketCaller,
    "MCP handshake": OldMcpCaller,
}
OTHER_AGENTS = {"MCP handshake": ("old-mcp", "/old-mcp")}
EVERY_CALLER, EVERY_AGENT = CALLERS | OTHER_CALLERS, AGENTS | OTHER_AGENTS


def agents(upstream: Server) -> dict[str, object]:
    origin = f"http://{HOST}:{upstream.address.port}"
    return {name: {"url": origin + path, "protocol": name.removeprefix("old-")} for name, path in EVERY_AGENT.values()}


def gateway(folder: Path, upstream: Server, **config: object) -> Server:
    return servers.sova(folder, upstream, config={"agents": agents(upstream), **config})
