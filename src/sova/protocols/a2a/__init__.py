"""A2A 1.0, 0.3 and 0.1, over JSON-RPC, HTTP+JSON and gRPC, in both directions.

A *dialect* (in `wire`) says what a version's objects look like, and a *binding* how they travel.
"""
