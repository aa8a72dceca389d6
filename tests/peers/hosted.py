"""A hosted function that does what `behaviour` describes, but for `auth`, `reply` and `report`.

It runs inside Sova, so there is no process to start. Put its `settings` under a name in the config's `agents`.
"""

import asyncio
import tempfile
from pathlib import Path

import sova
from tests.peers.behaviour import FAILURE, QUESTION, REFUSAL


class HostedAgent:
    def __init__(self, folder):
        self.folder = Path(tempfile.mkdtemp(prefix="HostedAgent-", dir=folder))
        app = self.folder / "hosted_peer.py"
        app.write_text(
            f"import sys\nsys.path.append({str(Path(__file__).parents[2])!r})\n"
            f"from tests.peers.hosted import behave\necho = behave({str(self.folder)!r})\n"
        )
        self.settings = {"python": f"{app}:echo"}

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass

    def working(self):
        """The ids of the tasks that are in `work`."""
        return [it.stem for it in self.folder.glob("*.working")]

    def canceled(self):
        return [it.stem for it in self.folder.glob("*.canceled")]


def behave(folder):
    async def work(seconds, task_id):
        sign = Path(folder, f"{task_id}.working")
        sign.touch()
        try:
            await asyncio.sleep(seconds)
        except asyncio.CancelledError:
            sign.rename(sign.with_suffix(".canceled"))
            raise
        sign.unlink()

    @sova.agent
    async def echo(ctx: sova.Context):
        """Says it back."""
        while ctx.text.split()[:1] == ["ask"]:
            await ctx.ask(QUESTION)
        match ctx.text.split():
            case ["fail", *_]:
                raise sova.Fail(FAILURE)
            case ["reject", *_]:
                raise sova.Reject(REFUSAL)
            case ["chunks", count, *pause]:
                for number in range(int(count)):
                    if number and pause:
                        await work(float(pause[0]), ctx.task_id)
                    yield f"{number} "
                return
            case ["work", seconds, *_]:
                await work(float(seconds), ctx.task_id)
        yield ctx.parts

    return echo
