"""The vocabulary that every protocol translates to and from. Nothing here does I/O.

A *caller* sends a *message* to an *agent*. That opens a *task*, or adds a *turn* to one. What happens to a
task is a log of numbered *events*, and the task that anyone sees is that log folded. The semantics are
those of A2A 1.0.
"""
