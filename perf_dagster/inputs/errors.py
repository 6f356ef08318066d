"""The fault of one row, as opposed to a `BatchError`, which is the fault of the whole source."""

from perf_dagster.records import Problem

MAX_MESSAGE_CHARS = 500


class RowError(ValueError):
    """This row has no prompt that can be sent. The other rows go on."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        # The message may quote the very text that could not be encoded.
        self.problem = Problem(cause, message[:MAX_MESSAGE_CHARS].encode(errors="backslashreplace").decode())
