"""The stock API, described as a Thing. node-wot rounds numbers, and never tells an action that its caller left."""

from tests.matrix.agents import OpenApi
from tests.wot.harness import at, td


class Thing(OpenApi):
    protocol = "wot"

    def __init__(self, folder, mirror):
        super().__init__(folder, mirror)
        text = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
        actions = {
            "act": {"input": text, "output": {"type": "string"}, **at("act")},
            "echo_data": {"input": {"type": "object"}, **at("data")},
            "echo_bytes": at("bytes", contentType="application/octet-stream", **{"htv:methodName": "PUT"}),
        }
        self.settings = {"url": self.server.url, "description": td(base=self.server.url, actions=actions)}
