"""The Agora SDK as a caller, with a script in place of its language model. It runs in the SDK's own environment."""

import json
import sys

import agora
import requests
from agora.sender.components import transporter
from agora.sender.components.negotiator import SenderNegotiator
from agora.utils import download_and_verify_protocol, encode_as_data_uri

OWN = "---\nname: Weather\ndescription: Asks about the weather\nmultiround: false\n---\nSend a city."


class Agreeable(agora.Toolformer):
    """Says what it wants, and then takes what it is offered."""

    def new_conversation(self, prompt, tools, category=None):
        return lambda heard, print_output: heard if "<FINALPROTOCOL>" in heard else "I want to send any message."


def main(url, key):
    transporter.requests = session = requests.Session()  # The SDK has no place for a credential.
    session.headers["Authorization"], session.trust_env = f"Bearer {key}", False

    def talk(protocol=None, *, multiround=False):
        sources = [encode_as_data_uri(protocol.protocol_document)] if protocol else []
        return transporter.SimpleSenderTransporter().new_conversation(
            url, multiround, protocol and protocol.hash, sources
        )

    with talk(multiround=True) as conversation:
        rounds = [conversation(it) for it in ("ask me", "Tromsø", "report")]
    with transporter.SimpleSenderTransporter().new_conversation(url, True, "negotiation", []) as haggling:
        task = {"name": "echo", "description": "Echo", "input_schema": {}, "output_schema": {}}
        agreed = SenderNegotiator(Agreeable())(task, haggling)
    listed = session.get(f"{url}/.wellknown").json()
    return {
        "plain": talk()("hello"),
        "failed": talk()("fail now"),
        "failed in a conversation": talk(multiround=True)("fail now"),
        "rejected": talk()("reject this"),
        "rounds": rounds,
        "agreed": agreed.metadata,
        "agreed is listed": agreed.hash in listed,
        "under it": talk(agreed)(json.dumps({"text": "hi", "data": {"n": "one"}})),
        "verified": [bool(download_and_verify_protocol(name, source)) for name, [source] in listed.items()],
        "its own": talk(agora.Protocol(OWN, [], None))("Oslo"),
    }


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
