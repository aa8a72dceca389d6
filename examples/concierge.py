import sova


@sova.agent
async def concierge(wish: str, ctx: sova.Context):
    """Books a table at a restaurant."""
    guests = await ctx.ask("For how many people?")
    yield f"{wish}: "
    yield f"booked for {guests}."
