import sova
from tests.matrix.callers import Caller, error_of
from tests.matrix.talk import BYTES


class Python(Caller):
    async def __aenter__(self):
        self._client = await self.stack.enter_async_context(sova.AsyncClient(self.url, self.key))
        return self

    async def call(self, turn):
        message = turn.message
        options = {"context": turn.context, "message_id": turn.key}
        options |= {"files": [sova.File(message.file, media_type=BYTES)]} if message.file else {}
        if message.skill:
            options |= {"skill": message.skill, "arguments": message.data}
        elif message.data:
            options |= {"data": message.data}
        try:
            result = await self._send(turn, self.agent, message.text or None, **options)
            while result.question is not None:
                turn.questions.append(result.question)
                if not turn.answer:
                    return
                result = await self._send(turn, "", turn.answer, task=result)
        except sova.SovaError as error:
            turn.error = str(error)
            return
        turn.pieces += [] if turn.stream or not result.text else [result.text]
        turn.data += [] if result.data is None else [result.data]
        turn.files += [it.content for it in result.files]

    async def _send(self, turn, *arguments, **options):
        if not turn.stream:
            return await self._client.call(*arguments, **options)
        async with self._client.stream(*arguments, **options) as stream:
            async for chunk in stream:
                turn.progress += [chunk.progress] if chunk.progress else []
                turn.pieces += [chunk.text] if chunk.text else []
        return stream.result

    async def stop(self, calling, task_id):
        await self._client.cancel(task_id)
        await calling

    async def reach(self, task_id, context):
        client = self._client
        return [
            await error_of(client.answer(task_id, "Oslo"), sova.SovaError),
            await error_of(client.task(task_id), sova.SovaError),
            await error_of(client.wait(task_id), sova.SovaError),
            await error_of(client.cancel(task_id), sova.SovaError),
        ]
