"""Calls model servers."""
