"""The sides of the matrix. A protocol joins by a line here, and its adapter in `callers/` or `agents.py`.

Declare what it cannot carry in `limits.py`, and run `python -m tests.matrix.table` to rewrite the manual's tables.
"""

from typing import NamedTuple

from tests.matrix import agent_anp, agent_coap, agents, limits, mqtt, slim, sockets
from tests.matrix.agent_wot import Thing
from tests.matrix.callers import a2a, chat, coap, mcp, python, talking
from tests.matrix.callers.wot import Wot
from tests.matrix.runs import AconpAgent, AconpCaller, AcpAgent, AcpCaller


class Side(NamedTuple):
    name: str
    """In the ids of tests, and as the agent's name."""
    title: str
    adapter: type
    limits: tuple = ()


_TOOL = limits.NO_FILES, limits.PROGRESS_ONLY

CALLERS = [
    Side("a2a", "A2A", a2a.A2a),
    Side("websocket", "A2A WebSocket", sockets.SocketCaller),
    Side("mqtt", "A2A MQTT", mqtt.MqttCaller),
    Side("slim", "A2A SLIM", slim.SlimCaller, (limits.DOUBLES,)),
    Side("mcp", "MCP stateless", mcp.Stateless, (limits.AS_PROGRESS,)),
    Side("mcp-handshake", "MCP handshake", mcp.Handshake, (limits.AS_PROGRESS,)),
    Side("mcp-directory", "MCP at `/mcp`", mcp.Directory, (limits.AS_PROGRESS,)),
    Side("openai", "OpenAI-style", chat.OpenAi, (limits.LINK, limits.CODE_BLOCK)),
    Side("agui", "AG-UI", chat.AgUi),
    Side("coap", "CoAP", coap.Coap, (limits.LATEST_ONLY,)),
    Side("wot", "WoT and LMOS", Wot),
    Side("anp", "ANP", talking.Anp, (limits.UNSTREAMED,)),
    Side("agora", "Agora", talking.Agora, (limits.UNSTREAMED,)),
    Side("acp", "ACP", AcpCaller),
    Side("aconp", "AConP", AconpCaller),
    Side("python", "Python client", python.Python),
]

AGENTS = [
    Side("a2a", "A2A", agents.A2a),
    Side("websocket", "A2A WebSocket", sockets.SocketAgent),
    Side("mqtt", "A2A MQTT", mqtt.MqttAgent),
    Side("slim", "A2A SLIM", slim.Slim, (limits.DOUBLES,)),
    Side("dial-in", "Dialled in", sockets.DialledIn),
    Side("mcp", "MCP stateless", agents.McpStateless, _TOOL),
    Side("mcp-handshake", "MCP handshake", agents.McpHandshake, _TOOL),
    Side("stdio", "MCP stdio", agents.McpStdio, _TOOL),
    Side("stdio-handshake", "MCP stdio (handshake)", agents.McpStdioHandshake, _TOOL),
    Side("openai", "OpenAI-style", agents.OpenAi, (limits.TEXT_ONLY, limits.JSON_TEXT, limits.ASKS_IN_WORDS)),
    Side("agui", "AG-UI", agents.AgUi, (limits.JSON_TEXT,)),
    Side("openapi", "OpenAPI", agents.OpenApi, (limits.WHOLE, limits.CANNOT_ASK)),
    Side("coap", "CoAP", agent_coap.Coap),
    Side("wot", "WoT", Thing, (limits.WHOLE, limits.CANNOT_ASK)),
    Side("anp", "ANP", agent_anp.Anp, (limits.JSON_ONLY, limits.WHOLE, limits.CANNOT_ASK)),
    Side("agora", "Agora", agent_anp.Agora, (limits.TEXT_ONLY, limits.JSON_TEXT, limits.WHOLE, limits.ASKS_IN_WORDS)),
    Side("acp", "ACP", AcpAgent),
    Side("aconp", "AConP", AconpAgent),
    Side("python", "Hosted Python", agents.Hosted),
]


def limits_of(caller, agent):
    declared = dict.fromkeys([*caller.limits, *agent.limits])
    return [it for it in declared if not any(other in declared for other in it.moot_under)]
