"""Serves callers."""
