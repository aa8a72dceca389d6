"""Durable publish and subscribe.

The events of all topics lie in one log. Whoever reads holds a position in it and nothing else, which is why a stream
resumes without a gap and a slow subscriber costs no memory.

topics.py       the way in, for every protocol
content.py      what an event holds
payloads.py     Python values as payloads
access.py       who may publish and read what
log.py          group commit, the latest events in memory, and waking those who wait
trie.py         which filters match a topic
subscription.py one reader's position
group.py        members who share events, and acknowledge each
groups.py       which groups there are
outlet.py       readers that the config names, which retention waits for
outlets.py      which outlets there are, and which node runs them
feeding.py      events as an agent's tasks
retention.py    what is dropped, and who is told
"""
