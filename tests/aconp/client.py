"""`agntcy-acp`'s client, which runs in an environment of its own. Give it Sova's URL and a key."""

import json
import sys

from agntcy_acp import ACPClient, ApiClientConfiguration, ApiException
from agntcy_acp.acp_v0 import models


def gist(answer):
    output = answer.output.actual_instance
    said = output.description if output.type == "error" else output.to_dict().get("values") or output.interrupt
    return [answer.run.status.value, said if output.type == "error" else said["text"]]


def told(events):
    """The SDK gives all earlier events again with each piece that it reads."""
    unique = {it.id: it.data.actual_instance for it in events}.values()
    return [[it.status.value, it.values["text"] if it.type == "values" else it.type] for it in unique]


def refusal(attempt, *arguments):
    try:
        attempt(*arguments)
    except ApiException as error:
        return error.status


def use(client):
    [agent] = client.search_agents(models.AgentSearchRequest(name="agent"))
    descriptor = client.get_acp_descriptor_by_id(agent.agent_id)
    seen = {"agent": client.get_agent_by_id(agent.agent_id).metadata.ref.to_dict()}
    seen["takes"] = "text" in descriptor.specs.input["properties"]

    def run(text, kind=models.RunCreateStateless, **fields):
        return kind(agent_id=agent.agent_id, input={"text": text}, **fields)

    seen["wait"] = gist(client.create_and_wait_for_stateless_run_output(run("hello")))
    seen["failure"] = gist(client.create_and_wait_for_stateless_run_output(run("fail")))
    seen["stream"] = told(client.create_and_stream_stateless_run_output(run("chunks 2")))
    seen["line ends"] = told(client.create_and_stream_stateless_run_output(run("a\u2028b\x85c")))[-1]
    seen["failed stream"] = told(client.create_and_stream_stateless_run_output(run("fail")))[-1]

    mark = {"mark": client.api_client.configuration.host}
    run_id = client.create_stateless_run(run("ask", metadata=mark)).run_id
    seen["question"] = gist(client.wait_for_stateless_run_output(run_id))
    seen["found"] = [it.run_id for it in client.search_stateless_runs(models.RunSearchRequest(metadata=mark))] == [
        run_id
    ]
    client.resume_stateless_run(run_id, {"text": "Oslo"})
    seen["answered"] = told(client.stream_stateless_run_output(run_id))[-1]
    seen["answered twice"] = refusal(client.resume_stateless_run, run_id, {"text": "Oslo"})

    run_id = client.create_stateless_run(run("work 600")).run_id
    client.cancel_stateless_run(run_id, wait=True)
    ended = client.wait_for_stateless_run_output(run_id)
    seen["cancel"] = [ended.run.status.value, ended.output.actual_instance.errcode]

    thread, kind = client.create_thread(models.ThreadCreate()).thread_id, models.RunCreateStateful
    run_id = client.create_thread_run(thread, run("ask", kind)).run_id
    client.wait_for_thread_run_output(thread, run_id)
    seen["thread"] = [client.get_thread(thread).status]
    client.resume_thread_run(thread, run_id, {"text": "Oslo"})
    seen["thread"] += gist(client.wait_for_thread_run_output(thread, run_id))
    report = gist(client.create_and_wait_for_thread_run_output(thread, run("report", kind)))[1]
    seen["conversation"] = len(json.loads(report)["conversation"])
    seen["runs"] = [it.status.value for it in client.list_thread_runs(thread)]
    seen["history"] = [it.values["text"][:4] for it in client.get_thread_history(thread)]
    seen["threads"] = client.search_threads(models.ThreadSearchRequest(limit=1))[0].thread_id == thread
    seen["no run"] = refusal(client.get_stateless_run, thread)
    return seen


def main(url, key):
    seen = {}
    for place in ("/agents/agent/aconp", "/aconp"):
        with ACPClient(configuration=ApiClientConfiguration(url + place, {"x-api-key": key})) as client:
            seen[place] = use(client)
    json.dump(seen, sys.stdout)


if __name__ == "__main__":
    main(*sys.argv[1:])
