"""The provider's books: what it received, and what it would bill."""

from msgspec import Struct, structs

from perf_dagster.testing.script import Call


class Stats(Struct, kw_only=True):
    requests: int = 0  # model calls received live, whatever their fate
    billed: int = 0  # rows, live or in a batch; each embedding input is a row
    rebilled: int | None = 0  # billed, less the distinct prompts billed; None if those are not counted
    throttled: int = 0  # live calls answered with a 429
    failed: int = 0  # live calls answered with any other error
    in_flight: int = 0
    peak_in_flight: int = 0
    input_tokens: int = 0  # cache reads and writes included
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    batch_billed: int = 0
    batches_created: int = 0
    files: int = 0  # stored now


class Recorder:
    def __init__(self) -> None:
        self.stats = Stats()
        self.calls: list[Call] = []
        # Hashes stand in for prompts, so that memory does not grow with their length.
        self._attempts: dict[int, int] = {}
        self._billed: set[int] = set()

    def reset(self) -> None:
        """Forget the past, but not what is in flight or stored now."""
        in_flight = self.stats.in_flight
        self.stats = Stats(in_flight=in_flight, peak_in_flight=in_flight, files=self.stats.files)
        self.calls = []
        self._attempts = {}
        self._billed = set()

    def snapshot(self) -> Stats:
        return structs.replace(self.stats)

    def attempt(self, prompt: str, *, counts: bool) -> int:
        key = hash(prompt)
        attempt = self._attempts.get(key, 0) + 1
        if counts:
            self._attempts[key] = attempt
        return attempt

    def note_billed_prompt(self, prompt: str) -> None:
        key = hash(prompt)
        if key not in self._billed:
            self._billed.add(key)
        elif self.stats.rebilled is not None:
            self.stats.rebilled += 1

    def note_error(self, status: int) -> None:
        if status == 429:
            self.stats.throttled += 1
        elif status >= 400:
            self.stats.failed += 1
