"""CoAP over UDP, for the protocols that share it: a listener with routes, a client, and JSON and CBOR bodies.

To serve, see `sova.protocols.coap_routes`; to call, `client.Remote`. Only `settings`, `sequences`, `bodies` and
`request` can be imported without the `coap` extra.

Messages, options, link format and OSCORE's cryptography are aiocoap's. Its `Context` is not used: that remembers every
request from anyone for four minutes, gathers blocks with no limit, and does not say whether a message was acknowledged.
"""
