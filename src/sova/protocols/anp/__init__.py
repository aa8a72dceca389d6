"""The Agent Network Protocol: descriptions, OpenRPC calls, negotiation and encrypted messages."""

NAME = "anp"
