"""The simulated provider as a test sees it: a server on a thread of its own."""

import asyncio
import sys
import time
from collections.abc import Callable, Coroutine
from threading import Thread, current_thread
from typing import Any, Self

from perf_dagster.records import BatchError
from perf_dagster.testing.listener import HOST, Listener
from perf_dagster.testing.model import Model
from perf_dagster.testing.recorder import Stats
from perf_dagster.testing.script import Call
from perf_dagster.testing.service import Service
from perf_dagster.testing.settings import Settings

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

POLL_S = 0.002


class SimulatedProvider:
    """Serves OpenAI's and Anthropic's APIs on loopback, and counts what they would bill.

    Every method but `start`, `stop` and `wait_until` may also be called from `respond` or
    `on_batch_step`. Those two run on the server's thread: nothing is served until they return, and
    what they raise is raised again by `stop`.
    """

    def __init__(self, *, port: int = 0, **settings: Any) -> None:
        self.port = port
        self._model = Model(Settings().changed(settings))
        self._thread: Thread | None = None

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def start(self) -> Self:
        if self._thread is None:
            self._listener = Listener(self.port)
            self.port = self._listener.port
            self._loop = new_event_loop()
            self._service = Service(self._model, self._loop)
            self._thread = Thread(target=self._loop.run_forever, name="simulated-provider", daemon=True)
            self._thread.start()
            self.come_back()
        return self

    def stop(self) -> None:
        if self._thread is not None:
            self.go_down()
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._thread = None
            self._loop.close()
            self._listener.release()
        self._raise_crash()

    @property
    def base_url(self) -> str:
        return f"{self.anthropic_base_url}/v1"

    @property
    def anthropic_base_url(self) -> str:
        if not self.port:
            raise BatchError("The simulated provider has no port yet. Start it first.")
        return f"http://{HOST}:{self.port}"

    @property
    def stats(self) -> Stats:
        return self._model.recorder.snapshot()

    @property
    def calls(self) -> list[Call]:
        return list(self._model.recorder.calls)

    def configure(self, **settings: Any) -> None:
        """Change settings. They hold for every request that arrives after this returns."""
        self._model.configure(settings)
        if self._thread is not None:
            self._loop.call_soon_threadsafe(self._service.settings_changed)

    def reset_stats(self) -> None:
        """Zero the counts, and forget the calls and the prompts seen."""

        async def reset() -> None:
            self._model.recorder.reset()

        self._run(reset)

    def wait_until(self, condition: Callable[[Stats], object], timeout_s: float = 60) -> Stats:
        """Return the first stats that meet `condition`, or raise TimeoutError."""
        deadline = time.monotonic() + timeout_s
        while not condition(stats := self.stats):
            self._raise_crash()
            if time.monotonic() > deadline:
                raise TimeoutError(f"The condition was not met within {timeout_s} s: {stats}")
            time.sleep(POLL_S)
        return stats

    def go_down(self) -> None:
        """Drop every connection and refuse new ones."""
        self._run(lambda: self._listener.close())

    def come_back(self) -> None:
        """Listen again, on the same port."""
        self._run(lambda: self._listener.open(self._service.handle))

    def _run(self, action: Callable[[], Coroutine[None, None, None]]) -> None:
        """Run on the server's thread and wait, unless this is that thread."""
        if self._thread is None:
            raise BatchError("The simulated provider is not running. Start it first.")
        done = asyncio.run_coroutine_threadsafe(action(), self._loop)
        if current_thread() is not self._thread:
            done.result()

    def _raise_crash(self) -> None:
        crash, self._model.crash = self._model.crash, None
        if crash is not None:
            raise crash
