"""Puts a cluster of three nodes under faults, and checks what callers and agents recorded. See docs/cluster.md."""

import argparse
import asyncio
import shutil
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import msgspec
import uvloop

from bench import report
from tests.chaos import checker
from tests.chaos.trial import FULL, PAUSES, SHORT, UNFENCED, trial

FORMS = {"full": FULL, "short": SHORT, "pauses": PAUSES, "unfenced": UNFENCED}
MAX_SHOWN = 8


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    add = parser.add_argument
    add("form", nargs="?", choices=FORMS, default="full", help="`unfenced` is `pauses` with no fencing, and must fail")
    for name in "seed", "faults", "tasks", "rate":
        add(f"--{name}", type=int, help=f"in the full form, {getattr(FULL, name)}")
    add("--lease", type=float, help=f"seconds; in the full form, Sova's own {FULL.lease:g}")
    add("--keep", action="store_true", help="keep the logs and the history even if nothing is wrong")
    arguments = vars(parser.parse_args())
    form, keep = FORMS[arguments.pop("form")], arguments.pop("keep")
    form = replace(form, **{name: value for name, value in arguments.items() if value is not None})
    if min(form.faults, form.tasks, form.rate, form.lease) <= 0:
        parser.error("times and counts must be above zero")
    return form, keep


def show(history, findings):
    def counts(title, counted):
        report.table([title, "Count"], ([name, f"{count:,}"] for name, count in sorted(counted.items())))

    acknowledged = {it.task for it in history.sights if it.acknowledges}
    counts("Fault", Counter(it.kind for it in history.faults))
    counts(
        "Recorded",
        {
            "Acknowledged tasks": len(acknowledged),
            "Acknowledged events": len(history.published),
            "Streams": len(history.streams),
            "Streams resumed": sum(sum(event.first for event in it.events) > 1 for it in history.streams),
            "Tasks that a lost node had at work": sum(it.orphans for it in history.faults),
        },
    )
    ends = (it for it in history.stored.values() if it.task in acknowledged or it.reason not in checker.NEVER_SENT)
    counts("End", Counter(f"{it.state.removeprefix('TASK_STATE_').lower()} {it.reason}".strip() for it in ends))
    counts("Request repeated after", history.retries)
    if seconds := [it.adopted - it.began for it in checker.adoptions(history)]:
        print(
            f"\nAdoption took {statistics.median(seconds):.1f} s at the median and {max(seconds):.1f} s at most, "
            f"in the {len(seconds)} losses of a node during which the database was up."
        )
    report.table(["Must be 0", "Count"], ([rule, f"{len(found):,}"] for rule, found in findings.items()))
    for rule, found in findings.items():
        for finding in found[:MAX_SHOWN]:
            print(f"{rule}: {finding}", file=sys.stderr)


async def main(form, keep):
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, asyncio.current_task().cancel)
    folder, began = Path(tempfile.mkdtemp(prefix="sova-chaos-")), time.monotonic()
    fencing = "" if form.fenced else ", and fencing is off"
    report.heading("Chaos", f"The seed is {form.seed}, leases last {form.lease:g} s{fencing}. Logs go to {folder}")
    history = await trial(folder, form)
    (folder / "history.json").write_bytes(msgspec.json.encode(history))
    show(history, findings := checker.check(history))
    failed = any(findings.values())
    print(f"\n{'Failed' if failed else 'Passed'} in {time.monotonic() - began:.0f} s.")
    if not (failed or keep):
        shutil.rmtree(folder)
    return failed


if __name__ == "__main__":
    try:
        sys.exit(uvloop.run(main(*parse_arguments())))
    except (KeyboardInterrupt, asyncio.CancelledError):
        sys.exit("Interrupted.")
