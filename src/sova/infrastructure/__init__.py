"""Slices, and the network and compute that stand behind them.

settings.py   what an operator says of a slice, and the profiles
slices.py     the slices of a node: reserved seats, rate limits and memory
admission.py  who gets an agent's next free seat, and who is refused at once
turnstile.py  who goes next when the gateway itself is short of CPU or its store is behind
driver.py     the interface of network and compute services, whose drivers are in network/ and compute/
service.py    a network service as the config names it; services.py holds what the slices use of them
keeper.py     a node's reservations. reservation.py runs one, upkeep.py decides for it, and ledger.py stores it
sharing/      how seats, rate limits and reservations hold across the nodes of a cluster
overview.py   what a caller may see of all this
"""
