"""Python clients for a running Sova.

client.py       the connection: requests, and streams that resume; the commands use it too
request.py      one request on a connection of its own, for commands
location.py     finding the node and its key
messages.py     what a caller gives, as a message
follower.py     what each update of a task brings that is new
results.py      what `sova.Client` returns and raises
reader.py       what streams and subscriptions share
stream.py       one turn of a task, as it arrives
files.py        uploads and downloads
events.py       publishing to topics, and subscribing
asynchronous.py `sova.AsyncClient`
synchronous.py  `sova.Client`, which runs that on a thread
directory.py    `sova.Directory`, which needs no node
"""
