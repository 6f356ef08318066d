"""How much the provider's queue takes, as learnt from the batches that it turns away."""

import math

# A refusal may have come from someone else's batches filling the queue, so it is not believed for ever.
GROW_AFTER = 4


class QueueLimits:
    def __init__(self) -> None:
        self.rows = self._max_rows = 1  # in one batch
        self.batches = math.inf  # out at once
        self._accepted = 0

    def start_at(self, max_rows: int) -> None:
        self.rows = self._max_rows = max_rows

    def full(self, rows: int, others_out: int) -> bool:
        """The queue had no room for so many rows. False if there is nothing smaller to try."""
        self._accepted = 0
        self.batches = max(1, others_out)
        return others_out > 0 or self.too_large(rows)

    def too_large(self, rows: int) -> bool:
        self._accepted = 0
        self.rows = max(1, min(self.rows, rows // 2))
        return rows > 1

    def accepted(self) -> None:
        self._accepted += 1
        if self._accepted >= GROW_AFTER:
            self.rows = min(self._max_rows, 2 * self.rows)
            self.batches += 1
