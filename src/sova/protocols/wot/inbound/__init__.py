"""Agents as Things. `service` does each operation, and every other module is one binding of it."""
