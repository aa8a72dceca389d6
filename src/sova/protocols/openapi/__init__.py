"""Calling the operations of an OpenAPI document, and the flows of an agents.json, as skills. Outbound only.

With no I/O:
styles.py     a value as text in a path, query, header, cookie or form
bodies.py     a value as a request's body
operations.py from a skill's arguments to a request
flows.py      from a flow's arguments, and the answers so far, to each step's request
answers.py    from an answer to what the caller is told

With I/O:
documents.py  fetching a document, and reading it once
server.py     where requests go, and with which credentials
running.py    a flow's steps, one after another
endpoint.py   the probe, and finding what a call needs
"""
