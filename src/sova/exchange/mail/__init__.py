"""Messages that wait for an agent which is away.

box.py       one agent's mailbox: what it admits, and what leaves next; no I/O
mailroom.py  keeps the boxes in step with the store, and sends mail out when an agent returns
expiry.py    ends what has waited too long
dead.py      which endings leave a dead letter; no I/O
"""
