"""The network: outbound HTTP, the egress policy, server-sent events, TLS, and the inbound HTTP server."""
