"""A2A over MQTT 5, after version 0.1 of EMQX's profile."""
