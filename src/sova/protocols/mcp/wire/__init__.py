"""MCP's messages, and their translation to and from the model. No I/O."""
