"""The APIs of other directories, one module each: Sova answers as one, reads one as a source, or both.

serving.py      routes, errors and the bounds on a read that needs no key
registering.py  every write, as the registration of an outside agent
asking.py       reading another directory's pages
"""
