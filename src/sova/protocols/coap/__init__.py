"""Agents over CoAP. A2A has no binding for it, so this one is Sova's own, and docs/coap.md specifies it."""
