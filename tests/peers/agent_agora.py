"""The Agora SDK's server, with a script in place of its language model. It runs in the SDK's own environment."""

import json
import logging
import re
import select
import sys

import agora
import flask

from tests.peers.behaviour import FAILURE, QUESTION

working = set()


class Script(agora.Conversation):
    """Does what `behaviour` describes, as far as words can."""

    def __init__(self, prompt, category):
        self.prompt, self.category, self.messages = prompt, category, []

    def __call__(self, message, print_output=True):
        self.messages.append({"content": message})
        self.messages.append({"content": (answer := self._answer(message))})
        return answer

    def _answer(self, message):
        if self.category == "protocolChecking":
            return "YES"
        if self.category == "negotiation":
            return f"Let us agree on: {message}"
        if link := re.fullmatch(r"\[.+\]\((data:.+)\)", message):
            return link[1]
        match message.split():
            case ["fail", *_]:
                raise RuntimeError(FAILURE)
            case ["ask", *_]:
                return QUESTION
            case ["report", *_]:
                return json.dumps({"messages": self.messages, "prompt": self.prompt})
            case ["chunks", count, *_]:
                return "".join(f"{it} " for it in range(int(count)))
            case ["work", seconds, *_]:
                working.add(message)
                select.select([flask.request.environ["werkzeug.socket"]], [], [], float(seconds))  # Or a hang-up.
                working.discard(message)
        return message


class Scripted(agora.Toolformer):
    def new_conversation(self, prompt, tools, category=None):
        return Script(prompt, category)


if __name__ == "__main__":
    port, storage = sys.argv[1:]
    receiver = agora.Receiver.make_default(Scripted(), storage_path=storage, implementation_threshold=sys.maxsize)
    server = agora.ReceiverServer(receiver)
    server.app.add_url_rule("/control/journal", "journal", lambda: {"working": list(working)})
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server.run(host="127.0.0.1", port=int(port))
