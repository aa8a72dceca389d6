"""How callers and agents have behaved.

reporters.py   whose word counts, and as whose
reputation.py  how an agent's calls have gone, by reporter
baseline.py    what is usual for a caller or an agent, and what is not
conduct.py     counts calls, raises alerts, and keeps quarantines
"""
