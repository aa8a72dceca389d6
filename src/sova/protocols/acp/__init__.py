"""ACP, the Agent Communication Protocol of IBM and BeeAI."""

NAME, VERSION = "acp", "0.2.0"
