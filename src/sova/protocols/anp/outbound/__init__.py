"""Calls agents."""
