"""Slices, and the network and compute that stand behind them.

settings.py   what an operator says of a slice, and the profiles
slices.py     the slices of a node: reserved seats, rate limits and memory
admission.py  who gets an agent's next free seat, and who is refused at once
turnstile.py  who goes next when the gateway itself is short of CPU or its store is behind
"""
