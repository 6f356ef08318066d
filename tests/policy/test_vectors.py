"""The policy against vectors.json: fixed inputs, each with its result or "error"."""

import json
from pathlib import Path

import pytest
from msgspec.structs import asdict

from perf_dagster import policy

VECTORS = json.loads(Path(__file__).with_name("vectors.json").read_text(encoding="utf-8"))


def retries_granted(first_attempts, **budget):
    return policy.RetryBudget(min_retries=0, **budget).remaining(first_attempts, 0)


def decide_commit(counts, **commit):
    runs = (policy.ItemRun("key", outcome, 1, 0) for outcome, count in counts.items() for _ in range(count))
    summary = policy.summarize_run(runs)
    decision = policy.decide_commit(summary, policy.CommitPolicy(**commit))
    return {"mode": decision.mode, "failure_rate": summary.failure_rate}


FUNCTIONS = {
    "bucket_of": policy.bucket_of,
    "shard_of": lambda key, worker_count: policy.shard_of(key, policy.plan_shards(worker_count)),
    "required_window_ms": lambda args: policy.required_window_ms(*args),
    "retries_granted": retries_granted,
    "decide_commit": decide_commit,
    "derive_concurrency_limit": lambda args: asdict(policy.derive_concurrency_limit(**args)),
    "decide_pressure": lambda args: asdict(policy.decide_pressure(**args)),
}


@pytest.mark.parametrize("name", VECTORS)
def test_every_vector_matches(name):
    for vector in VECTORS[name]:
        arguments = {field: value for field, value in vector.items() if field != "want"}
        try:
            result = FUNCTIONS[name](**arguments)
        except ValueError:
            result = "error"
        assert result == vector["want"], arguments
