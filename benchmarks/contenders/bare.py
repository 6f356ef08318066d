"""The floor: pyreqwest on uvloop, with no store, limiter, retries or prices."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import msgspec
import uvloop
from pyreqwest.client import ClientBuilder

from benchmarks.contenders.task import API_KEY, TIMEOUT_S, Task


async def main(task: Task) -> None:
    url, model = f"{task.base_url}/chat/completions", task.model
    rows = enumerate(task.prompts())
    answers: dict[int, str] = {}
    builder = (
        ClientBuilder()
        .http1_only()
        .no_proxy()
        .timeout(timedelta(seconds=TIMEOUT_S))
        .default_headers({"authorization": f"Bearer {API_KEY}", "content-type": "application/json"})
    )
    async with builder.build() as client:

        async def work() -> None:
            for row, prompt in rows:
                body = msgspec.json.encode(
                    {"model": model, "messages": [{"role": "user", "content": prompt}]}
                )
                response = await client.post(url).body_bytes(body).build().send()
                answers[row] = msgspec.json.decode(await response.bytes())["choices"][0]["message"]["content"]

        await asyncio.gather(*(work() for _ in range(task.concurrency)))
    task.hand_in(answers[row] for row in range(len(answers)))


with ThreadPoolExecutor(1) as thread:  # on the main thread, pyreqwest may abort at exit
    thread.submit(uvloop.run, main(Task.from_command_line())).result()
