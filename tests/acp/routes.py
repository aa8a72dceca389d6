"""The rows of ACP and Agent Connect in the table of who gets in where."""

_SAID = {"role": "user", "parts": [{"content": "hello"}]}
_RUN = {"agent_name": "{agent}", "input": [_SAID]}
_RESUME = {"await_resume": {"type": "message", "message": _SAID}}
_CREATE = {"agent_id": "{agent}", "input": {"text": "hello"}}
_THREAD = "threads/{context}/runs/{task}"
_NEW_THREAD = "threads/00000000-0000-4000-8000-000000000000"


def rows_of_runs(outcomes, no_route):
    rows = dict.fromkeys(["GET /acp", "GET /aconp", "POST /agents/{agent}/acp", "POST /agents/{agent}/aconp"], no_route)
    agent = outcomes(outsiders="no agent")
    for at, shut in ("/agents/{agent}", "no agent"), ("", None):
        place = outcomes(outsiders=shut or "served")
        task = outcomes(outsiders=shut or "no task", others="no task", admin="no task")
        session = outcomes(outsiders=shut or "no session", others="no session", admin="no session")
        # A query that names the task has the walk make one of Alice's, which the others must not be shown.
        table = [
            ("GET", "acp/ping acp/agents", place, None),
            ("GET", "acp/agents/{agent} aconp/agents/{agent} aconp/agents/{agent}/descriptor", agent, None),
            ("POST", "acp/runs", agent, _RUN),
            ("GET", "acp/runs/{task} acp/runs/{task}/events acp/runs/{task}/messages/0", task, None),
            ("POST", "acp/runs/{task} acp/runs/{task}/cancel", task, _RESUME),
            ("GET", "acp/sessions/{context}?of={task} acp/session/{context}?of={task}", session, None),
            ("POST", "aconp/agents/search aconp/threads", place, {}),
            ("POST", "aconp/runs/search?of={task} aconp/threads/search?of={task}", place, {}),
            *(("GET", f"aconp/threads/{{context}}{it}?of={{task}}", place, None) for it in ("", "/runs", "/history")),
            *(
                ("POST", f"aconp/runs{it} aconp/{_NEW_THREAD}/runs{it}", agent, _CREATE)
                for it in ("", "/wait", "/stream")
            ),
            *(("GET", f"aconp/runs/{{task}}{it} aconp/{_THREAD}{it}", task, None) for it in ("", "/wait", "/stream")),
            *(("POST", f"aconp/runs/{{task}}{it} aconp/{_THREAD}{it}", task, {"text": "hi"}) for it in ("", "/cancel")),
            ("DELETE", f"aconp/runs/{{task}} aconp/{_THREAD}", task, None),
        ]
        for method, paths, rule, body in table:
            rows |= {f"{method} {at}/{path}": (rule, {"body": body}) for path in paths.split()}
    return rows
