"""A2A's experimental WebSocket binding, and dial-in, which is that binding with the roles reversed.

`asking` is the side that sends requests and `answering` the side that serves them, whichever of the two dialled.
Nothing here is loaded until a socket is used.
"""
