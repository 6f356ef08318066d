"""Reads a packed request back into its rows, and writes their answers as one reply."""

import json
import re
from collections.abc import Mapping, Sequence
from random import Random
from typing import Any, NamedTuple

from perf_dagster.engine.packing.frame import OPENING, ROWS_HEADING
from perf_dagster.testing.apis import ModelRequest
from perf_dagster.testing.instances import Maker
from perf_dagster.testing.script import Answer

_PLACEHOLDER = re.compile(r"\{(\w+)\}")


class Pack(NamedTuple):
    ids: list[int]
    prompts: list[str]  # as each row would have been asked alone


class _PlainText(Exception):
    """The rows have no schema."""


def read_pack(asked: ModelRequest) -> Pack | None:
    prompt = asked.questions[0].prompt
    if not (prompt.startswith(OPENING) and ROWS_HEADING in prompt and asked.api.writes_text):
        return None
    task, _, lines = prompt.removeprefix(OPENING).rpartition(ROWS_HEADING)
    rows = [json.loads(line) for line in lines.splitlines()]
    return Pack([row.pop("id") for row in rows], [_filled(task, row) for row in rows])


def _filled(task: str, fields: Mapping[str, str]) -> str:
    return _PLACEHOLDER.sub(lambda found: fields.get(found[1], found[0]), task)


def row_instance(asked: ModelRequest) -> Maker | None:
    """What would make a row's answer if it were asked alone. None if that is plain text."""
    try:
        return asked.api.questions(_with_row_schema(asked.body), asked.request)[0].instance
    except _PlainText:
        return None


def _with_row_schema(part: Any) -> Any:
    """The body with the schema of a row's answer in place of the pack's, wherever its API keeps that."""
    if isinstance(part, list):
        return [_with_row_schema(each) for each in part]
    if not isinstance(part, dict):
        return part
    if "answers" not in part.get("properties", ()):
        return {name: _with_row_schema(value) for name, value in part.items()}
    answer = part["properties"]["answers"]["items"]["properties"]["answer"]
    if answer.get("type") == "string":
        raise _PlainText
    return answer | {name: part[name] for name in part.keys() & {"$defs"}}


def join_answers(
    ids: Sequence[int], answers: Sequence[Answer], as_json: bool, faults: Mapping[Any, float], random: Random
) -> Answer:
    latency_s = max((a.latency_s for a in answers if a.latency_s is not None), default=None)
    if refusal := next((answer for answer in answers if answer.finish == "refusal"), None):
        return Answer(refusal.text, "refusal", latency_s=latency_s)

    def happens(fault: str) -> bool:
        return fault in faults and random.random() < faults[fault]

    values = [a.text if as_json and _is_json(a.text) else json.dumps(a.text) for a in answers]
    for index in range(0, len(values) - 1, 2):
        if happens("swap"):
            values[index], values[index + 1] = values[index + 1], values[index]
    entries: list[str] = []
    for id, value, answer in zip(ids, values, answers, strict=True):
        entry = f'{{"id":{id},"answer":{value}}}'
        if answer.finish == "length" or happens("cut_off"):
            return Answer('{"answers":[' + ",".join([*entries, entry[:-2]]), "length", latency_s=latency_s)
        if not happens("drop"):
            entries += [entry] * (2 if happens("double") else 1)
    if happens("shuffle"):
        random.shuffle(entries)
    return Answer('{"answers":[' + ",".join(entries) + "]}", latency_s=latency_s)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True
