"""A whole store as a stream of pieces: read from a store or a backup, and written to a backup or an empty store.

Tables are found in the store itself, so every format is copied as it is, with whatever tables it has.
"""
