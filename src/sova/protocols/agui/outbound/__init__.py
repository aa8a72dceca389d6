"""Calls AG-UI agents."""
