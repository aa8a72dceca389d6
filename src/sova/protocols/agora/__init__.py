"""Agora: messages in natural language, or under a protocol document that both sides know by its hash."""

NAME = "agora"
