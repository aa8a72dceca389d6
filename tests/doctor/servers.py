from contextlib import asynccontextmanager


@asynccontextmanager
async def serving(server):
    await server.start()
    try:
        yield server
    finally:
        await server.close()
