"""The OpenAI SDK under a semaphore, on uvloop and its aiohttp transport, which is its faster one."""

import asyncio

import uvloop
from openai import AsyncOpenAI, DefaultAioHttpClient

from benchmarks.contenders.task import API_KEY, Task

ROWS_AN_EMBEDDING_CALL = 96  # as perf_dagster sends them


async def main(task: Task) -> None:
    slots = asyncio.Semaphore(task.concurrency)
    prompts = list(task.prompts())
    async with AsyncOpenAI(
        base_url=task.base_url, api_key=API_KEY, http_client=DefaultAioHttpClient()
    ) as client:

        async def chat(prompt: str) -> str | None:
            async with slots:
                reply = await client.chat.completions.create(
                    model=task.model, messages=[{"role": "user", "content": prompt}]
                )
            return reply.choices[0].message.content

        async def embed(start: int) -> list[list[float]]:
            async with slots:
                texts = prompts[start : start + ROWS_AN_EMBEDDING_CALL]
                reply = await client.embeddings.create(model=task.model, input=texts)
            return [item.embedding for item in reply.data]

        if task.kind == "embeddings":
            calls = await asyncio.gather(*map(embed, range(0, len(prompts), ROWS_AN_EMBEDDING_CALL)))
            task.hand_in(vector[0] for vectors in calls for vector in vectors)
        else:
            task.hand_in(await asyncio.gather(*map(chat, prompts)))


uvloop.run(main(Task.from_command_line()))
