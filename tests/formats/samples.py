"""One small document in each format, all about the same translator."""

from sova import formats
from sova.model import json

URL = "https://lingo.example/agent"
ABOUT = "Translates text between languages."
TAKES = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
GIVES = {"type": "string"}

CARD = {
    "name": "Lingo",
    "description": ABOUT,
    "version": "1.2.0",
    "provider": {"organization": "Lingo Ltd", "url": "https://lingo-ltd.example"},
    "supportedInterfaces": [{"url": URL, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
    "capabilities": {"streaming": True},
    "defaultInputModes": ["text/plain"],
    "defaultOutputModes": ["text/plain"],
    "securitySchemes": {"key": {"apiKeySecurityScheme": {"name": "X-Key", "location": "header"}}},
    "skills": [
        {"id": "translate", "name": "Translate", "description": ABOUT, "tags": ["text"], "examples": ["Hi", "Bye"]}
    ],
}
SERVER = {
    "name": "example.lingo/lingo",
    "title": "Lingo",
    "description": ABOUT,
    "version": "1.2.0",
    "remotes": [{"type": "streamable-http", "url": URL, "headers": [{"name": "X-Key", "isSecret": True}]}],
}
INFO = {"title": "Lingo", "version": "1.2.0", "description": ABOUT}
METHOD = {
    "name": "translate",
    "description": ABOUT,
    "params": [{"name": "text", "required": True, "schema": {"$ref": "#/components/schemas/Text"}}],
    "result": {"name": "result", "schema": GIVES},
}
OPERATION = {
    "operationId": "translate",
    "requestBody": {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/Ask"}}}},
    "responses": {"200": {"description": "", "content": {"application/json": {"schema": GIVES}}}},
}

SAMPLES = {
    "a2a": CARD,
    "mcp": SERVER | {"packages": [{"registryType": "pypi", "identifier": "lingo", "transport": {"type": "stdio"}}]},
    "mcp-card": SERVER | {"$schema": "https://static.modelcontextprotocol.io/schemas/v1/server-card.schema.json"},
    "oasf": {
        "schema_version": "1.0.0",
        "name": "Lingo",
        "description": ABOUT,
        "version": "1.2.0",
        "authors": ["Lingo Ltd"],
        "created_at": "2026-01-01T00:00:00Z",
        "skills": [{"id": 104, "name": "language_processing/language_translation"}],
        "modules": [{"name": "integration/a2a", "data": {"card_data": CARD, "card_schema_version": "v1.0.0"}}],
    },
    "anp": {
        "protocolType": "ANP",
        "name": "Lingo",
        "did": "did:wba:lingo.example:agent",
        "description": ABOUT,
        "securityDefinitions": {"wba": {"scheme": "didwba"}},
        "interfaces": [
            {
                "type": "StructuredInterface",
                "protocol": "openrpc",
                "content": {
                    "servers": [{"url": URL}],
                    "methods": [METHOD],
                    "components": {"schemas": {"Text": {"type": "string"}}},
                },
            }
        ],
    },
    "wot": {
        "@context": "https://www.w3.org/2022/wot/td/v1.1",
        "title": "Lingo",
        "description": ABOUT,
        "base": URL,
        "securityDefinitions": {"none": {"scheme": "nosec"}},
        "security": "none",
        "actions": {"translate": {"input": TAKES, "output": GIVES, "forms": [{"href": "translate"}]}},
        "properties": {"queue": {"type": "integer", "forms": [{"href": "queue"}]}},
    },
    "acp": {
        "name": "Lingo",
        "description": ABOUT,
        "input_content_types": ["text/plain"],
        "metadata": {"capabilities": [{"name": "translate", "description": ABOUT}], "tags": ["text"]},
    },
    "aconp": {
        "metadata": {"ref": {"name": "Lingo", "version": "1.2.0"}, "description": ABOUT},
        "specs": {"capabilities": {}, "input": TAKES, "output": GIVES, "config": {}},
    },
    "ai-catalog": {
        "specVersion": "1.0",
        "host": {"displayName": "Lingo Ltd"},
        "entries": [
            {"identifier": "urn:air:lingo.example:lingo", "type": "application/a2a-agent-card+json", "data": CARD}
        ],
    },
    "agent-directory": {
        "agent": "Lingo",
        "base": URL,
        "description": ABOUT,
        "protocols": ["mcp/1.0"],
        "capabilities": [{"name": "translate", "type": "tool", "input_schema": TAKES, "output_schema": GIVES}],
    },
    "aidip": {
        "id": "lingo-1",
        "name": "Lingo",
        "description": ABOUT,
        "version": "1.2.0",
        "endpoint": URL,
        "authentication": {"type": "api_key"},
        "operations": [
            {"name": "translate", "inputs": TAKES, "outputs": GIVES, "examples": [{"input": {"text": "Hi"}}]}
        ],
    },
    "agents-json": {
        "agentsJson": "0.1.0",
        "info": INFO,
        "sources": [{"id": "api", "path": "https://lingo.example/openapi.json"}],
        "flows": [
            {
                "id": "translate",
                "title": "Translate",
                "description": ABOUT,
                "fields": {
                    "parameters": [{"name": "text", "type": "string", "required": True}],
                    "responses": {"success": GIVES},
                },
            }
        ],
    },
    "openapi": {
        "openapi": "3.0.3",
        "info": INFO,
        "servers": [{"url": "https://{name}.example/agent", "variables": {"name": {"default": "lingo"}}}],
        "paths": {"/translate": {"post": OPERATION}},
        "components": {"schemas": {"Ask": TAKES}},
    },
    "api-catalog": {
        "linkset": [{"anchor": URL, "service-desc": [{"href": "https://lingo.example/openapi.json", "title": "Lingo"}]}]
    },
}


def read(document):
    return formats.read(json.encode(document))


def one(document):
    [description] = read(document)
    return description
