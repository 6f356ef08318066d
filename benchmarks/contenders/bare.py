"""The floor: wreq on uvloop, with no store, limiter, retries or prices."""

import asyncio
from datetime import timedelta

import msgspec
import uvloop
import wreq

from benchmarks.contenders.task import API_KEY, TIMEOUT_S, Task


async def main(task: Task) -> None:
    url, model = f"{task.base_url}/chat/completions", task.model
    rows = enumerate(task.prompts())
    answers: dict[int, str] = {}
    headers = {"authorization": f"Bearer {API_KEY}", "content-type": "application/json"}
    timeout = timedelta(seconds=TIMEOUT_S)
    async with wreq.Client(http1_only=True, no_proxy=True, timeout=timeout, headers=headers) as client:

        async def work() -> None:
            for row, prompt in rows:
                body = msgspec.json.encode(
                    {"model": model, "messages": [{"role": "user", "content": prompt}]}
                )
                response = await client.post(url, body=body)
                answers[row] = msgspec.json.decode(await response.bytes())["choices"][0]["message"]["content"]

        await asyncio.gather(*(work() for _ in range(task.concurrency)))
    task.hand_in(answers[row] for row in range(len(answers)))


uvloop.run(main(Task.from_command_line()))
