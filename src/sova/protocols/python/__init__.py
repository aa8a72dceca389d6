"""Python functions as agents, run inside the node.

decorator.py `@sova.agent`, which only marks a function
loading.py   importing a file, and finding the functions so marked
signature.py a function's parameters as a skill, and a message as its arguments
values.py    Python values as parts, and back; the client uses them too
context.py   what a function is given besides its arguments
endings.py   how it fails or rejects its task on purpose
annex.py     the event loop of the async ones
blocking.py  keeping one from waiting for the node on that loop's thread
job.py       one run of a function, which may span several turns
endpoint.py  joins jobs to tasks, and bounds those that wait for an answer
"""
