"""The call path. Every protocol goes through `Exchange`, and nothing goes around it.

exchange.py    send; get, list, subscribe and cancel
relay.py       what is asked of an agent and is no task
warden.py      resolve and authorize
skills.py      which skill a message is for
screen.py      guard what goes in and what comes out
intake.py      deduplicate, admit, pick a replica, record
courier.py     deliver
escort.py      follow
depot.py       what those two share
errand.py      what an endpoint may know of its task
recorder.py    commit what the agent reports, or why a turn went no further
transcript.py  turn what the agent says into the task's events
run.py         one task in memory: commit, then show
revision.py    what events make of a task and its record
runs.py        all of those, and how one is loaded or taken
following.py   the same, for a task that another node carries
carriers.py    have a change made by the node that may make it
handing.py     a message on its way to that node
adoption.py    take up the tasks of a node that has gone
ticket.py      what a caller waits on
push.py        webhooks
mail/          mailboxes and dead letters
people/        questions and failures that go to a person
deputy.py      replays and answers, sent in their owner's name
"""
