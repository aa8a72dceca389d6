"""Messages that wait for an agent which is away.

box.py       one agent's mailbox: what it admits, and what leaves next; no I/O
mailroom.py  keeps the boxes in step with the store, sends mail out when an agent returns, and expires it
dead.py      which endings leave a dead letter; no I/O
"""
