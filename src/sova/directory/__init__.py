"""The agents that Sova knows: their settings, descriptions, replicas and health."""
