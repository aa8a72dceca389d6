"""Runs a module until standard input closes, so that even a demo that is killed leaves no process.

Usage: child.py NICENESS MODULE ARGUMENT...
"""

import os
import runpy
import sys
import threading


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    os.nice(int(sys.argv[1]))
    del sys.argv[:2]
    threading.Thread(target=_end_with_parent, daemon=True).start()
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
