"""Serves A2A callers."""
