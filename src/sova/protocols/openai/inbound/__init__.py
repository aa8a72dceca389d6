"""Serves chat clients."""
