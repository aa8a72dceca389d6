"""Compute for agents that run on demand. `sova.directory.compute` decides when to ask for it.

settings.py    what an operator says of it
scaling.py     how many replicas the work calls for
process.py     the driver for commands on this machine, each under a `warden.py` that `child.py` talks to
kubernetes.py  the driver for a Deployment
"""
