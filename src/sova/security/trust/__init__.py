"""Whether to believe a description, and Sova's own word for the agents that it serves."""
