"""`sova`, with what no setting offers: `python -m tests.chaos.launcher LEASE fenced|unfenced serve ...`."""

import sys
from functools import partial

import sqlalchemy

from sova.cli import main, process
from sova.cluster import Timing
from sova.store import journal

if __name__ == "__main__":
    lease, fencing = float(sys.argv.pop(1)), sys.argv.pop(1)
    usual = Timing()
    process.Node = partial(process.Node, timing=Timing(tick=usual.tick * lease / usual.lease, lease=lease))
    if fencing == "unfenced":
        journal.fence = lambda *_: sqlalchemy.true()
    main()
