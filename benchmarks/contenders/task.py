"""What a contender is asked to do. Peers import this too, so it uses Python 3.11's library alone."""

import argparse
import json
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, asdict, dataclass, fields
from pathlib import Path
from typing import Self

PROMPT = "Classify this ticket: {text}"
API_KEY = "benchmark"
ANSWERS_FILE = "answers.txt"
NOTES_FILE = "notes.txt"
TIMEOUT_S = 600


@dataclass(frozen=True)
class Task:
    base_url: str
    input: str  # a file; for perf_dagster, a glob too
    folder: str  # for whatever the contender writes
    concurrency: int = 256
    kind: str = "text"  # or structured, responses, messages, embeddings
    source: str = "dataframe"  # or csv, jsonl, parquet, sql
    destination: str = "dataframe"  # or parquet, sql
    keep_bytes: int = 0  # of a column named `page`, which the result keeps
    delivery: str = "live"
    executor: str = "in_process"
    workers: int = 1
    store_url: str = ""  # by default, SQLite in the folder
    warehouse_url: str = ""

    @classmethod
    def from_command_line(cls) -> Self:
        parser = argparse.ArgumentParser()
        for field in fields(cls):
            kind = int if field.type is int else str
            parser.add_argument(
                _flag(field.name), type=kind, default=field.default, required=field.default is MISSING
            )
        return cls(**vars(parser.parse_args()))

    def command_line(self) -> list[str]:
        return [f"{_flag(name)}={value}" for name, value in asdict(self).items()]

    @property
    def model(self) -> str:
        """One that genai-prices knows, so that pricing is part of the work."""
        special = {"messages": "claude-haiku-4-5", "embeddings": "text-embedding-3-small"}
        return special.get(self.kind, "gpt-4o-mini")

    @property
    def answer_column(self) -> str:
        return {"structured": "category", "embeddings": "embedding"}.get(self.kind, "answer")

    def prompts(self) -> Iterator[str]:
        with open(self.input) as lines:
            for line in lines:
                yield PROMPT.format(text=json.loads(line)["text"])

    def hand_in(self, answers: Iterable[object]) -> None:
        """One line for each row, in order, for the harness to check."""
        with Path(self.folder, ANSWERS_FILE).open("w") as file:
            file.writelines(f"{answer}\n" for answer in answers if answer is not None)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
