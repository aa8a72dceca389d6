"""Agents that a container runtime runs, known by their labels.

workload.py    a container, pod or service: what it says of its agent, and where that can be reached
runtime.py     what the runtimes share: listing, asking a workload for its card, and following changes
docker.py      the Docker Engine API
kubernetes.py  the Kubernetes API
"""
