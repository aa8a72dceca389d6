"""Agents that run on demand: woken by a call, grown with their queue, and stopped when idle.

fleets.py      gives each such agent a fleet, from start-up through reloads to the end
fleet.py       what every fleet does: watch the pool, decide on a size, and back off after a failure
processes.py   a fleet of commands, where Sova chooses which replica stops
deployment.py  a fleet of pods, where it cannot
holds.py       the waiting questions that keep a replica running
vacancy.py     what stands in the pool while nothing runs
"""
