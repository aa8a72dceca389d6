"""The agents on the SDKs of ANP and Agora."""

from tests.matrix.agents import Agent
from tests.matrix.talk import Message
from tests.peers.agent_anp import AnpAgent
from tests.peers.agoras import AgoraAgent


class Anp(Agent):
    protocol = "anp"

    def __init__(self, folder, mirror):
        self.server = AnpAgent(folder)
        self.settings = {"url": self.server.url + self.server.ready_path, "protocol": "anp"}
        rpc = {"servers": [{"url": f"{self.server.url}/exact"}], "methods": [{"name": "echo_data"}]}
        exact = {"protocolType": "ANP", "name": "Mirror", "interfaces": [{"protocol": "openrpc", "content": rpc}]}
        self.exact = {"url": self.server.url, "description": exact}

    def say(self, text):
        return Message(skill="act", data={"text": text})

    def echo_data(self, data):
        return Message(skill="echo_data", data=data)


class Agora(Agent):
    protocol = "agora"

    def __init__(self, folder, mirror):
        self.server = AgoraAgent(folder)
        self.settings = {"url": self.server.url, "protocol": "agora"}
