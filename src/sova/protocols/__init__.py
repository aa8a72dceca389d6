"""Protocols, one folder each.

A protocol registers its `Plugin` under the entry point group `sova.protocols`, and is then given the requests for
`/agents/{name}/{protocol}`. An entry in `sova.paths`, named after a path, gives it that path and all beneath. A
plug-in with only such an entry, as for topics, is no protocol that an agent can speak.

plugin.py    what a protocol supplies
site.py      what it is offered for serving callers
upstream.py  what it is offered for calling agents
registry.py  loading protocols on first use, and routing to them
detection.py finding out which one an agent speaks
"""
