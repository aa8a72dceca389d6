"""Federation with no centre: each node follows the change feeds of its peers, and calls their agents through them.

An origin is the node that has an agent. It signs a statement about each entry, and one charter that names its signing
keys and is its lease. A peer offers statements, its own and those that it may pass on. `exports` is that side;
a `follower` for each peer is the other, and `imports` keeps what they bring. `wire` and `offers` do no I/O.
"""
