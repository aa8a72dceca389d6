"""W3C Web of Things, and LMOS: every agent as a Thing, and any Thing as an agent."""

NAME = "wot"
