"""A Python client for a running Sova. The command line is built on it."""
