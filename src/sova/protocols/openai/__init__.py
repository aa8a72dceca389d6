"""OpenAI-style chat completions: agents as models, and model servers as agents."""

NAME = "openai"
