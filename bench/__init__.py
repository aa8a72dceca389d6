"""Sova's benchmarks: `python -m bench --help`.

Each module in `sections` answers one question. It starts `servers` on loopback, in front of the canned agent
in `upstream`, puts them under `load` and prints a `report`. Every reply is parsed and checked, so a server
cannot look fast by failing.
"""


class Failure(Exception):
    """A server did not start, or answered wrongly. The figures of that run mean nothing."""
