"""Systems: from an intent to a plan, and keeping the plan true.

These do no I/O:

manifest.py    what a system declares
fit.py         whether an agent meets a need, or only looks as if it did
plan.py        what a plan says, and how two differ
planner.py     makes one from world.py: problem.py poses the choice, solver.py searches, and refusals.py explains
transports.py  which binding suits which profile
watch.py       when a plan no longer holds, and what to hold against whom
membership.py  who may call a role, and in which slice

These act:

scout.py       asks the directory who could fill a role
provision.py   holds what plans need: slices, services and seats
peers.py       asks a peer for seats; guests.py grants a peer some
entries.py     serves roles as agents; gather.py carries a call to all of a role's members
composer.py    plans until the services and peers agree
systems.py     applies and removes systems; stored.py stores them
office.py      takes requests on any node to the one that leads
reconciler.py  looks at agents and services, and has systems planned again
report.py      objectives beside their measurements
"""
