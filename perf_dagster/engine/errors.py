"""The stops that the engine decides on itself. Their messages quote no row, unless `previews` is on."""

from perf_dagster.records import BatchError


class GuardError(BatchError):
    """A guard has stopped the job, before it spent or wrote anything."""


class UnusablePlanError(GuardError):
    """The plan at hand may be neither sent nor published."""


class SupersededError(UnusablePlanError):
    def __init__(self) -> None:
        super().__init__(
            "This job's plan is older than one that has since been through the gate. Materialize the plan "
            "again to start from the current source."
        )
