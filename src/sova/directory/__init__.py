"""The agents that Sova knows: their settings, descriptions, replicas and health.

An *entry* is a record in the store and a row in the search index, and there may be millions. An `Agent` is an entry
with endpoints, seats and a prober. It exists only for *resident* entries (configured, or added by URL) and for those
that were called lately.
"""
