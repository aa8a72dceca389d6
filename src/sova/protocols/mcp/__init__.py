"""The Model Context Protocol, in both of its eras: with a handshake and sessions until 2025-11-25, stateless since.

Between the two sides everything has the stateless form, in which a question is a result and its answer a retry. Each
side translates for a peer of the handshake era, so any caller can be paired with any server.
"""
