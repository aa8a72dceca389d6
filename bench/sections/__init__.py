"""One module a question. Each has `async def run(options)`, which prints its tables."""
