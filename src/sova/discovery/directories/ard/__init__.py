"""Agentic Resource Discovery: a registry at `/ard`, and others as sources.

registry.py  the routes, and reading another registry
queries.py   requests, filters and facets; no I/O
partners.py  passing a search on to other registries
"""
