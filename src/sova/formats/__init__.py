"""Description formats, one file each. They register under the entry point group `sova.formats`, and do no I/O.

Every format is read into a `Description` and written from one, so N formats convert to each other with N files.
"""

from sova.formats.conversion import Written, gathered, write
from sova.formats.parsing import MAX_BYTES
from sova.formats.reader import Unusable
from sova.formats.registry import Format, named, names, read, read_value

__all__ = ["MAX_BYTES", "Format", "Unusable", "Written", "gathered", "named", "names", "read", "read_value", "write"]
