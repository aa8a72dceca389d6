"""Questions and failures that go to a person.

notifier.py  puts a notice in the outbox with the status that calls for it, and posts it
slack.py     the body of a notice; no I/O
links.py     the signed link in it; no I/O
"""
