"""Two nodes in one SLIM network. They are processes, as SLIM's runtime belongs to a whole one."""

from tests.peers.processes import Sova, running, wait_until
from tests.peers.slim import SECRET, SlimAgent, SlimClients, SlimError, SlimNode
from tests.slim.talk import KEYS, bearer, message, send, text_of


def test_each_node_calls_agents_and_the_names_pass_to_the_node_that_is_left(postgres, tmp_path):
    network = SlimNode(tmp_path)
    agent, clients = SlimAgent(tmp_path, network.node), SlimClients(tmp_path)
    config = {
        "store": postgres.new_database(),
        "drain_notice": "1ms",
        "slim": {"node": network.node, "org": "acme", "secret": SECRET},
        "callers": {"alice": {"key": KEYS["alice"]}},
        "agents": {"stock": f"slim://{agent.name}"},
    }
    a, b = (Sova(tmp_path, config, env={"SOVA_SECRET": SECRET}) for _ in range(2))

    def echoed():
        order = {"to": "acme/sova/stock", "method": "SendMessage", "params": {"message": message("hello")}}
        try:
            return text_of(
                clients.first("call", network.node, metadata=bearer("alice"), seconds=1, old=False, **order)["task"]
            )
        except SlimError:
            return None

    with running(network, agent, clients, a), running(b):
        assert [text_of(send(it, "stock", message("hello"))["task"]) for it in (a, b, a)] == ["hello"] * 3
        assert wait_until(echoed, "the names") == "hello"
        a.stop()
        assert wait_until(echoed, "them to pass on") == "hello"
