"""What the store keeps of a judgement, once its tables are written."""

from perf_dagster.engine.judging.judgement import Judgement
from perf_dagster.store.answers import STRIPES
from perf_dagster.store.plan_contents import PartKind, PlanContents


def keep_failures(contents: PlanContents, judgement: Judgement) -> None:
    """For the `failures` command. The requests that have been answered are no longer needed."""
    contents.drop(PartKind.FAILURES)
    for chunk in judgement.tables.failures():
        contents.add(PartKind.FAILURES, [(range(STRIPES), chunk)])
    contents.drop(PartKind.REQUESTS, except_stripes=judgement.census.unanswered_stripes)
    if not judgement.census.unanswered_stripes and not contents.parts(PartKind.PROMPTS):
        contents.drop_files()


def keep_answers(contents: PlanContents, judgement: Judgement) -> None:
    """For `export`, which has none of the user's code. Embeddings need none, and would double the store."""
    is_held_over_published = judgement.verdict.held and judgement.plan.published
    if not judgement.plan.summary.embeds and not is_held_over_published:
        contents.drop(PartKind.ANSWERS)
        for chunk in judgement.tables.answers():
            contents.add(PartKind.ANSWERS, [(range(STRIPES), chunk)])
        if len(chunk):  # a part with no rows shows that all are there
            contents.add(PartKind.ANSWERS, [(range(STRIPES), chunk.schema.empty_table())])
