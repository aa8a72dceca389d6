"""Documents that a web server publishes. One is told by its content, never by its path.

reading.py   what a page tells of agents, and where it points; no I/O
links.py     reading any URL, and the pointers in robots.txt
files.py     descriptions in a file or a folder
cards.py     the well-known documents that describe one agent
catalogs.py  those that list many
"""
