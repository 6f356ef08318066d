"""Where a job's two tables go."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable

from perf_dagster.engine.judging.judgement import Judgement
from perf_dagster.results.tables import Schemas


class Sink[Event](ABC):
    # The tables ("result", "failures") that are emptied and refilled in place, and so cannot change shape.
    fixed_columns: Collection[str] = ()

    @abstractmethod
    def check(self, schemas: Schemas) -> None:
        """Raise now, before anything is bought, if these tables could not be written."""

    @abstractmethod
    def write(self, judgement: Judgement, fence: Callable[[], None]) -> Iterable[Event]:
        """Write the failures and, unless the verdict is a hold, the result.

        Call `fence` just before each write takes effect. A write that the sink's own caller must make, as
        Dagster does for an IO manager, is yielded, and counts as done once the next is asked for.
        """
