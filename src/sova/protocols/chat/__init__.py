"""What the chat protocols, OpenAI-style and AG-UI, have in common. It is no protocol itself.

prose.py    parts as text, whole or piece by piece
content.py  files in messages, and history that an agent has not seen
native.py   a protocol's own messages and events, carried for the same protocol on the other side
caller.py   a caller that waits on its connection for one turn
stream.py   an agent that answers with a stream of JSON objects
"""
