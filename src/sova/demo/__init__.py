"""`sova demo`: a small city of real processes behind one `sova serve`, and a story that is done to it.

`agents/` and `city.yaml` are the example to copy. The rest starts them, harms them, and measures what follows.
"""
