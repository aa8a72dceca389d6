"""What ACP and AConP have alike: a run has an id, by which Sova finds it again."""

from tests.calls.harness import output, state, until


async def crash_in_mid_run(server, sova, alice):
    """One run works and another has asked. Both must complete after the crash."""
    asked, working = await alice.send("ask"), await alice.send("chunks 2 600", wait=False)

    async def begun():
        return output(await alice.get(working)) == "0 "

    await until(begun)
    await sova.restart()
    server.release()
    assert output(await alice.sees(working, "completed")) == "0 1 "
    answered = await alice.send("Oslo", task=asked)
    assert (state(answered), output(answered)) == ("completed", "Oslo")
