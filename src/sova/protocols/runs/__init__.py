"""What ACP and Agent Connect have in common: a server lists its agents, and a task is a run with a REST address.

It is no protocol itself.

desk.py    a caller's agents, runs and conversations, at one agent's address or at the directory's
view.py    a task as a run
remote.py  a server of runs, as Sova calls it
"""
