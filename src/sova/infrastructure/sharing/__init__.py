"""Seats, rate limits and reservations that hold across the nodes of a cluster. A node on SQLite imports none of this.

sheet.py    who holds how much of a limit, and what a holder should take or give back
stake.py    one node's part in one limit; seats.py and rates.py are its two kinds
commons.py  reads sheets, lets the stakes decide, and stores those that nobody has written meanwhile
keeper.py   the cluster's reservations; reservations.py says which node acts for one
"""
