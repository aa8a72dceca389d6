"""What a node serves over HTTP besides the protocols: routing, health, metrics and management."""
