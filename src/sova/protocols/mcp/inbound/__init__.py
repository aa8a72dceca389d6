"""Serves MCP callers: the directory and its agents as tools, and MCP servers as they are."""
