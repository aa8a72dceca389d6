"""AG-UI: agents for user interfaces, and its own agents for every caller."""

NAME, VERSION = "agui", "1.0"
