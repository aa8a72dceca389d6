"""Topics over HTTP and server-sent events, and through an MQTT broker."""
