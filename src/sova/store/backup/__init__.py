"""A whole store as a stream of pieces: read from a store or a backup, and written to a backup or an empty store.

Every format is copied as it is, with the tables that Sova makes for it.
"""
