"""Sova: a gateway and directory for AI agents."""
