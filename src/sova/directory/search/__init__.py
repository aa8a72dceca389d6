"""Search by need: which agents can do what a sentence asks, and which of them to prefer.

    search = Search()
    await search.load(stored_entries)                # embeds nothing
    await search.load_model()                        # until then, and without it, search is by keyword
    vectors = await search.put(Entry(name, description))      # store these, and pass them next time
    results = await search.find("read a CT scan", Filter(protocols=["a2a"]))

`Search` is the asyncio face of `index.Index`, which a program with no event loop may use itself. `select` then weighs
the hits with how their agents have behaved. Importing this package loads no numerical library.
"""

from sova.directory.search.entry import DEFAULT_MODEL, Entry, Filter, Hit, Mode, Near, Results
from sova.directory.search.search import Search
from sova.directory.search.selection import Candidate, Choice, Observed, select

__all__ = [
    "DEFAULT_MODEL",
    "Candidate",
    "Choice",
    "Entry",
    "Filter",
    "Hit",
    "Mode",
    "Near",
    "Observed",
    "Results",
    "Search",
    "select",
]
