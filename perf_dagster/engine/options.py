"""The options of a batch, and of one plan. Python, YAML and run config all take them from here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from perf_dagster.engine.declaring import (
    AMOUNT,
    DURATION,
    FLAG,
    LIST,
    NAME,
    TEXT,
    Rule,
    check_options,
    instance_of,
    one_of,
    option,
    whole,
)
from perf_dagster.engine.distilling.option import Distill
from perf_dagster.engine.escalating.option import Escalate
from perf_dagster.policy import VIRTUAL_BUCKETS, CommitPolicy, RetryBudget

MAX_PACK = 200

Prompt = str | Callable[[Mapping[str, Any]], Any]


@dataclass(frozen=True, kw_only=True)
class CommonOptions:
    """What every batch takes."""

    key: str | Sequence[str] | None = option(None, "The columns that identify a row.")
    keep: bool | str | Sequence[str] = option(False, "Source columns to carry into the result; true for all.")
    encoding: str | None = option(None, "Of a text file that is not UTF-8, such as cp1252.", NAME)
    model: str | None = option(None, "The model to ask. Without it, the provider's.", NAME)
    params: Mapping[str, Any] | None = option(None, "Sent as given, such as temperature.", verbatim=True)
    buckets: int = option(VIRTUAL_BUCKETS, "How many partitions the buckets asset has.", whole(1))
    workers: int = option(1, "How many steps send at once.", whole(1))
    retries: RetryBudget = option(RetryBudget(), "The job's one pool of retries.", instance_of(RetryBudget))
    commit: CommitPolicy = option(
        CommitPolicy(),
        "When the table is published. By default, only if no row fails.",
        instance_of(CommitPolicy),
    )
    checks: Sequence[Any] = option((), "Accuracy, Drift or functions, which judge the answers.", LIST)
    corrections: Any = option(None, "A table of keys and right values, which win over the model's.")
    window: timedelta | None = option(None, "The age at which an answer is bought again.", DURATION)
    wait_budget: timedelta = option(
        timedelta(minutes=10), "How long the provider may refuse everything before the run stops.", DURATION
    )
    max_cost_usd: float | None = option(None, "A hard cap for one job.", AMOUNT)
    dedupe: bool = option(False, "Rows with the same request share one answer.", FLAG)
    delivery: Literal["live", "batch_api"] = option(
        "live", "With batch_api, half the price and up to a day's wait.", one_of("live", "batch_api")
    )
    on_change: Literal["ask", "rebuy", "keep"] = option(
        "ask",
        "When most rows would be bought again: stop and ask, buy them, or keep their older answers.",
        one_of("ask", "rebuy", "keep"),
    )
    write: Literal["replace", "upsert"] = option(
        "replace",
        "With upsert, a SqlTable keeps the rows that a run does not have.",
        one_of("replace", "upsert"),
    )
    batch_id: str | None = option(
        None, "The name that answers are stored under. Without it, the asset key.", NAME
    )
    partition_column: str | None = option(None, "Adds a column that says which partition a row is in.", NAME)
    previews: bool = option(True, "False keeps rows' text out of Dagster's event log.", FLAG)


@dataclass(frozen=True, kw_only=True)
class GenerationOptions:
    """What a batch takes unless it makes embeddings."""

    system: str | None = option(None, "The system prompt.", TEXT, verbatim=True)
    answer_column: str | None = option(None, "Without `output`: the name of the answer's column.", NAME)
    max_output_tokens: int | None = option(None, "The cap on each reply, reasoning included.", whole(1))
    fallback_model: str | None = option(
        None, "Takes the rows once the model has refused everything for half of wait_budget.", NAME
    )
    pack: int | None = option(
        None,
        "Up to this many rows share one request.",
        Rule(
            f"a whole number from 1 to {MAX_PACK}",
            lambda value: type(value) is int and 1 <= value <= MAX_PACK,
        ),
    )
    pack_agreement: float = option(
        0.9,
        "With pack: the agreement that a sample's packed and single answers need. 0 asks no sample.",
        Rule("a number from 0 to 1", lambda value: 0 <= value <= 1),
    )
    escalate: Escalate | None = option(None, "Sends some rows on to a second model.", instance_of(Escalate))
    distill: Distill | None = option(None, "Has a local classifier label most rows.", instance_of(Distill))


@dataclass(frozen=True, kw_only=True)
class PlanOptions:
    """The run config of the plan asset, and the keywords of `LLMBatch.run`."""

    retry_quarantined: bool = option(False, "Buy new replies for the rows whose replies are unusable.", FLAG)
    redo: Sequence[Any] = option((), "Keys of rows to buy again.", LIST)
    refresh: int = option(0, 'With on_change="keep": renew this many of the oldest kept answers.', whole(0))
    full_refresh: bool = option(
        False, 'With write="upsert": read the whole source, and remove the rows that it lacks.', FLAG
    )
    accept_rebuy: bool = option(False, "Go on although most rows are bought again.", FLAG)
    accept_shrink: bool = option(False, "Publish although the table loses most of its rows.", FLAG)
    accept_checks: Sequence[Any] = option((), "Names of checks that this plan may fail.", LIST)
    accept_new_columns: bool = option(
        False, "Go on with other columns than the database was last given.", FLAG
    )
    accept_new_store: bool = option(
        False, "Go on with a store other than the last, and buy what it lacks.", FLAG
    )
    cancel_provider_batches: bool = option(
        False, "Cancel the Batch API batches that are out, and keep their finished rows.", FLAG
    )
    forget_provider_batches: bool = option(
        False, "Give up the Batch API batches that are out. Their rows are bought again.", FLAG
    )

    def __post_init__(self) -> None:
        check_options(self)
