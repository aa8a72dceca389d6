"""Calls MCP servers, over Streamable HTTP or standard input and output."""
