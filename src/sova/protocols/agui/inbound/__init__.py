"""Serves AG-UI clients."""
