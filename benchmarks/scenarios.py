"""What is measured. A scenario is a few entries, and the first is the one that the others are set against."""

from dataclasses import dataclass, fields, replace
from typing import Any

MIN_ROWS = 10
_NOT_IN_LABELS = ("contender", "rows", "row_bytes", "latency_s", "latency_sigma", "new_rows")


@dataclass(frozen=True)
class Contender:
    module: str
    environment: str | None = None  # None is the one that runs the benchmark
    reads_tables: bool = False  # else JSON Lines
    answers: bool = True


CONTENDERS = {
    "ours": Contender("ours", reads_tables=True),
    "ours-run": Contender("ours_run", reads_tables=True),
    "bare": Contender("bare"),
    "lm-deluge": Contender("deluge", "lm-deluge"),
    "lm-deluge-cache": Contender("deluge", "lm-deluge"),
    "openai-sdk": Contender("openai_sdk", "openai"),
    "curator": Contender("curator", "curator"),
    "ondine": Contender("ondine_pipeline", "ondine"),
    "empty-graph": Contender("empty_graph", reads_tables=True, answers=False),
    "import-base": Contender("import_base", answers=False),
    "import-ours": Contender("import_ours", answers=False),
}


@dataclass(frozen=True)
class Entry:
    contender: str = "ours"
    rows: int = 100_000
    row_bytes: int = 400
    keep_bytes: int = 0
    reply_bytes: int = 0  # 0 is the simulator's usual 30 or so
    concurrency: int = 256
    latency_s: float = 0.01
    latency_sigma: float = 0.0
    kind: str = "text"
    source: str = "dataframe"
    destination: str = "dataframe"
    delivery: str = "live"
    executor: str = "in_process"
    workers: int = 1
    store: str = "sqlite"
    new_rows: int = 0  # added before each night's run, after the first run
    past_rows: int = 0  # published long before the one night that is measured

    def scaled(self, scale: float) -> Entry:
        def shrink(rows: int) -> int:
            return rows and max(MIN_ROWS, round(rows * scale))

        return replace(
            self, rows=shrink(self.rows), new_rows=shrink(self.new_rows), past_rows=shrink(self.past_rows)
        )

    @property
    def label(self) -> str:
        shown = (field for field in fields(self) if field.name not in _NOT_IN_LABELS)
        unusual = [f"{f.name}={getattr(self, f.name)}" for f in shown if getattr(self, f.name) != f.default]
        return " ".join([self.contender, *unusual])


@dataclass(frozen=True)
class Scenario:
    about: str
    entries: list[Entry]
    repeats: int = 1  # short runs are noisy


def _race(*contenders: str, **work: Any) -> list[Entry]:
    return [Entry(contender, **work) for contender in contenders]


def _beside_main(**change: Any) -> list[Entry]:
    return [Entry(), Entry(**change)]


_FILES: dict[str, Any] = {"source": "parquet", "destination": "parquet"}
_SQL: dict[str, Any] = {"source": "sql", "destination": "sql"}
_LONG: dict[str, Any] = {"rows": 20_000, "row_bytes": 20_000}

SCENARIOS = {
    "main": Scenario(
        "100,000 rows of 400 bytes, 256 in flight, 10 ms replies",
        _race("ours", "ours-run", "bare", "lm-deluge"),
    ),
    "concurrency": Scenario(
        "the same, with more and fewer in flight, to find each side's best",
        [
            *(Entry(concurrency=calls) for calls in (256, 512, 1024)),
            *(Entry("lm-deluge", concurrency=calls) for calls in (64, 256, 512)),
        ],
    ),
    "cache": Scenario("the same, beside lm-deluge with its SQLite cache", _race("ours", "lm-deluge-cache")),
    "small": Scenario(
        "100 rows, beside an empty Dagster graph of the same shape, and the imports alone",
        _race("ours", "empty-graph", "ours-run", "import-ours", "bare", "lm-deluge", rows=100),
        repeats=3,
    ),
    "ten-thousand": Scenario(
        "10,000 rows through run()", _race("ours-run", "lm-deluge", rows=10_000), repeats=3
    ),
    "million": Scenario(
        "1,000,000 rows, also with 1,024 in flight; lm-deluge is at its best with 256, and needs 10 GB",
        [*_race("lm-deluge", "ours", "ours-run", rows=1_000_000), Entry(rows=1_000_000, concurrency=1024)],
    ),
    "peers": Scenario(
        "20,000 rows, beside every peer, the slow ones too",
        _race(
            "ours",
            "ours-run",
            "bare",
            "lm-deluge",
            "lm-deluge-cache",
            "openai-sdk",
            "curator",
            "ondine",
            rows=20_000,
        ),
    ),
    "structured": Scenario("a pydantic output, beside text", _beside_main(kind="structured")),
    "responses": Scenario("OpenAI's Responses API, beside chat", _beside_main(kind="responses")),
    "messages": Scenario("Anthropic's Messages API, beside chat", _beside_main(kind="messages")),
    "embeddings": Scenario(
        "vectors of 1,536, 96 rows a request, beside the OpenAI SDK",
        _race("ours", "ours-run", "openai-sdk", kind="embeddings"),
    ),
    "postgres": Scenario(
        "PostgreSQL on this machine, beside SQLite; the server's CPU and memory are not counted",
        _beside_main(store="postgres"),
    ),
    "sources": Scenario(
        "CSV and Parquet files, beside a DataFrame", [*_beside_main(source="csv"), Entry(source="parquet")]
    ),
    "parquet": Scenario("Parquet to Parquet, 1,000,000 rows", [Entry(rows=1_000_000, **_FILES)]),
    "ten-million": Scenario(
        "Parquet to Parquet, 10,000,000 rows beside 1,000,000",
        [Entry(rows=1_000_000, **_FILES), Entry(rows=10_000_000, **_FILES)],
    ),
    "wide": Scenario(
        "the memory of Parquet to Parquet with a 20 KB kept column, 10 KB replies, or embeddings",
        [
            Entry(rows=50_000, keep_bytes=20_000, **_FILES),
            Entry(rows=50_000, reply_bytes=10_000, **_FILES),
            Entry(kind="embeddings", **_FILES),
        ],
    ),
    "text-files": Scenario(
        "the memory of 20 KB rows from CSV and from JSON Lines, to Parquet",
        [Entry(source=source, destination="parquet", **_LONG) for source in ("csv", "jsonl")],
    ),
    "batch-api": Scenario("OpenAI's Batch API, beside live calls", _beside_main(delivery="batch_api")),
    "workers": Scenario(
        "two workers on the multiprocess executor, beside one",
        [Entry(executor="multiprocess", workers=workers) for workers in (1, 2)],
    ),
    "long-prompts": Scenario(
        "20,000 rows of 20 KB, from a file as lm-deluge has them, and from a DataFrame",
        [Entry("lm-deluge", **_LONG), *_race("ours", "ours-run", source="parquet", **_LONG), Entry(**_LONG)],
    ),
    "realistic": Scenario(
        "ten minutes of 2 s replies (1 in 100 takes over 8 s), 2,000 in flight",
        _race("bare", "ours", rows=500_000, concurrency=2000, latency_s=2.0, latency_sigma=0.6),
    ),
    "nightly": Scenario(
        "a first run of 1,000,000 rows, then 1,000 new ones a night", [Entry(rows=1_000_000, new_rows=1000)]
    ),
    "sql-load": Scenario(
        "a first load of 1,000,000 rows from PostgreSQL to PostgreSQL, beside Parquet to Parquet",
        [Entry(rows=1_000_000, **_FILES), Entry(rows=1_000_000, **_SQL)],
    ),
    "sql-night": Scenario(
        "all on PostgreSQL: a batch of 1,000 rows, and a night of 1,000 on a small table and on 5,000,000",
        [Entry(rows=1000, store="postgres", past_rows=past, **_SQL) for past in (0, 1000, 5_000_000)],
    ),
    "import": Scenario(
        "importing llm_batch after dagster, pandas and pydantic",
        _race("import-base", "import-ours", rows=0),
        repeats=7,
    ),
}
DEFAULT = ["main", "small", "structured", "import"]
