"""Large files go by reference.

`files` keeps them for their owners, and `links` names them. `porter` gives an agent a message's files in the form that
it needs, and `collector` does the same for the caller with the files in the answer. A task's log only ever holds plain
links, which need their owner's credential. A link with a token is made for one agent, and ends with its task.
"""
