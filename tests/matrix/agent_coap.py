"""The side of an agent that speaks the CoAP binding, with CBOR under OSCORE."""

from tests.matrix.agents import Agent
from tests.peers.coap import CoapAgent


class Coap(Agent):
    protocol = "coap"

    def __init__(self, folder, mirror):
        self.server = CoapAgent(folder)
        self.settings = self.server.settings
