"""The stock agent as Sova starts it: on $PORT alone, since the next port may be anyone's."""

import os
import sys

from tests.peers import agent_1_0, hosting

if __name__ == "__main__":
    named = hosting.address
    hosting.address = lambda options, binding: "127.0.0.1:0" if binding == "GRPC" else named(options, binding)
    sys.argv += ["--port", os.environ["PORT"], "--bindings", "JSONRPC"]
    agent_1_0.main()
