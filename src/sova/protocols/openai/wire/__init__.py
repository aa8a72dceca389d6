"""Requests, completions and their chunks, to and from Sova's model. No I/O."""
