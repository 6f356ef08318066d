"""Tells a provider that is down from rows that fail, so that neither pays for the other."""

import math

# Runs are counted in the order of sending. Failures come back sooner than answers, so in the order
# of arrival even a healthy provider shows long runs of them.
RUN_TO_PAUSE = 8
RUN_TO_CONFIRM = 16
SECONDS_TO_CONFIRM = 2.0
FIRST_PROBE_GAP_S = 0.05
LONGEST_PROBE_GAP_S = 10.0
PROBE_GAP_SHARE = 0.25  # of the outage so far, which bounds how late its end is noticed


class Outage[T]:
    """Holds each failed call until it is `blamed` (others succeed) or `excused` (nothing does).

    Only calls whose rows have never been blamed are evidence of an outage: a run of rows that are
    known to fail says nothing about the provider.
    """

    def __init__(self) -> None:
        self.paused_at: float | None = None
        self.blamed: list[T] = []
        self.excused: list[T] = []
        self._suspects: list[tuple[float, int | None, T]] = []
        self._failed_numbers: set[int] = set()
        self._numbered = 0
        self._confirmed = False
        self._next_probe_at = -math.inf

    @property
    def undecided(self) -> bool:
        return bool(self._suspects)

    def may_send(self, now: float) -> bool:
        """While paused, calls go one at a time, as probes."""
        return self.paused_at is None or now >= self._next_probe_at

    def sent(self, now: float, *, is_evidence: bool) -> int | None:
        """The number to give back if the call fails."""
        if self.paused_at is not None:
            self._next_probe_at = now + LONGEST_PROBE_GAP_S  # unless it fails sooner
        if not is_evidence:
            return None
        self._numbered += 1
        return self._numbered

    def failed(self, now: float, sent_at: float, number: int | None, call: T, *, certain: bool) -> None:
        """`certain` says that the row cannot be the cause, as when no connection was made."""
        self._suspects.append((now, number, call))
        run = 0 if number is None else self._run_around(number)
        if self.paused_at is not None and sent_at >= self.paused_at:
            gap_s = (now - self.paused_at) * PROBE_GAP_SHARE
            self._next_probe_at = now + min(LONGEST_PROBE_GAP_S, max(FIRST_PROBE_GAP_S, gap_s))
            certain = certain or (number is not None and now - self.paused_at >= SECONDS_TO_CONFIRM)
        elif certain or run >= RUN_TO_PAUSE:
            self._pause(now)
        self._confirmed = self._confirmed or certain or run >= RUN_TO_CONFIRM
        if self._confirmed:
            self.excused += [call for _, _, call in self._suspects]
            self._suspects.clear()

    def answered(self, sent_at: float) -> None:
        """The provider served a call that was sent at this time, so it was up then."""
        if self.paused_at is not None:
            if sent_at < self.paused_at:
                return
            self.paused_at = None
            self._confirmed = False
            self._failed_numbers.clear()
        while self._suspects and self._suspects[0][0] <= sent_at:
            _, number, call = self._suspects.pop(0)
            self._failed_numbers.discard(number)
            self.blamed.append(call)

    def nothing_else_to_send(self, now: float, *, others_succeeded: bool) -> None:
        """No later call will tell, so decide on what is known."""
        has_evidence = any(number is not None for _, number, _ in self._suspects)
        if has_evidence and (self.paused_at is not None or not others_succeeded):
            self._pause(now)
            self.excused += [call for _, _, call in self._suspects]
            self._suspects.clear()
        else:
            self.answered(math.inf)

    def _pause(self, now: float) -> None:
        if self.paused_at is None:
            self.paused_at = now
            self._next_probe_at = now + FIRST_PROBE_GAP_S

    def _run_around(self, number: int) -> int:
        self._failed_numbers.add(number)
        first = last = number
        while first - 1 in self._failed_numbers and last - first < RUN_TO_CONFIRM:
            first -= 1
        while last + 1 in self._failed_numbers and last - first < RUN_TO_CONFIRM:
            last += 1
        return last - first + 1
