"""Description formats, one file each. They register under the entry point group `sova.formats`, and do no I/O."""

from sova.formats.reader import Unusable
from sova.formats.registry import read

__all__ = ["Unusable", "read"]
