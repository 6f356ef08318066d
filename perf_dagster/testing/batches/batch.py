"""The life of a provider batch, whichever provider words it."""

import time
from abc import abstractmethod
from typing import Literal

import msgspec

from perf_dagster.testing.apis import Api, Body, Completion
from perf_dagster.testing.batches.collection import Stored
from perf_dagster.testing.http import Request
from perf_dagster.testing.model import Model
from perf_dagster.testing.script import Error, Hang, Raw, Rejected

Ending = Literal["complete", "expire", "reject", "cancel"]
type Row = tuple[str, msgspec.Raw]  # custom id, request body
WINDOW_S = 24 * 3600
REJECTION = Error(400, "The simulated provider was set to reject this batch.", "invalid_request")


class Batch(Stored):
    def __init__(self, id_prefix: str, model: Model, request: Request, api: Api, rows: list[Row]) -> None:
        super().__init__(id_prefix, request.api_key)
        self.total = len(rows)
        self.ending: Ending | None = None
        self.ended_at: float | None = None
        self.cancel_asked_at: float | None = None
        self._model = model
        self._request = msgspec.structs.replace(request, body=b"")
        self._api = api
        self._waiting = rows
        model.random.shuffle(rows)  # results come in any order
        model.recorder.stats.batches_created += 1

    @abstractmethod
    def _write_result(self, custom_id: str, result: Body | Error | Raw, billed: list[Completion]) -> None: ...

    @abstractmethod
    def _write_unfinished(self, custom_id: str, ending: Ending) -> None: ...

    def advance(self) -> None:
        """Do the work that is due by now."""
        settings = self._model.settings
        finished_part = int(self.total * settings.batch_finished_share)
        if self.cancel_asked_at is not None:
            self._run_until(finished_part)
            self._end("cancel")
        elif not settings.batch_hold:
            fate = settings.batch_fate
            due = {"complete": self.total, "expire": finished_part, "reject": 0}[fate]
            age_s = time.time() - self.created_at
            if age_s < settings.batch_latency_s:
                self._run_until(int(due * age_s / settings.batch_latency_s))
            else:
                self._run_until(due)
                self._end(fate)

    def cancel(self) -> None:
        if self.ending is not None:
            raise Rejected(400, f"Batch {self.id} has ended, so it cannot be cancelled.")
        self.cancel_asked_at = self.cancel_asked_at or time.time()

    def _end(self, ending: Ending) -> None:
        for custom_id, _ in self._waiting:
            self._write_unfinished(custom_id, ending)
        self._waiting = []
        self.ending, self.ended_at = ending, time.time()

    def _run_until(self, finished: int) -> None:
        while self.total - len(self._waiting) < finished:
            self._run(*self._waiting.pop())

    def _run(self, custom_id: str, body: msgspec.Raw) -> None:
        model, now = self._model, time.monotonic()
        try:
            asked = self._api.read(body, self._request, batch=True)
        except Rejected as rejected:
            self._write_result(custom_id, rejected.error, [])
            return
        calls = model.receive(asked, now)
        if error := model.account_error(asked):
            self._write_result(custom_id, error, [])
            return

        billed, failure = model.answer(asked, calls, now, now)
        if failure is None:
            self._write_result(custom_id, self._api.reply(asked, billed, model.settings), billed)
        elif isinstance(failure, Error | Raw):
            self._write_result(custom_id, failure, billed)
        elif isinstance(failure, Hang):
            self._write_unfinished(custom_id, "expire")
        # A dropped row is in no result at all.


def json_line(value: object) -> bytes:
    return msgspec.json.encode(value) + b"\n"


def embedded(raw: Raw) -> object:
    """A raw body as a value in a line of results: the JSON that it is, or else a string."""
    if not isinstance(raw.body, bytes | str):
        return raw.body
    try:
        return msgspec.json.decode(raw.body)
    except ValueError:
        return raw.body if isinstance(raw.body, str) else raw.body.decode(errors="replace")
