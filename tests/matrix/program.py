"""The stock MCP server on standard input and output. Each message that it is working on is a file in FOLDER."""

import sys
from pathlib import Path

from tests.peers import agent_mcp


class Journal:
    def __init__(self, folder):
        self._folder = Path(folder)

    def append(self, message):
        (self._folder / message).touch()

    def remove(self, message):
        (self._folder / message).unlink()


if __name__ == "__main__":
    agent_mcp.working = Journal(sys.argv.pop())
    agent_mcp.main()
