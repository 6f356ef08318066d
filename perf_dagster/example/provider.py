"""Where the example's requests go: to a simulated provider, unless one setting names a real one."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import dagster as dg

from perf_dagster import BatchError, OpenAIProvider
from perf_dagster.example.tickets import BAD_ADVICE, URGENT_ENDING, find_problem
from perf_dagster.testing import Call, SimulatedProvider

ENDPOINT_VARIABLE = "PERF_DAGSTER_EXAMPLE_ENDPOINT"
KEY_VARIABLE = "PERF_DAGSTER_EXAMPLE_API_KEY"
SIMULATED_NOTICE = (
    "Using a simulated provider on this machine: no key is needed, and the costs are made up. "
    f"For a real model, set {ENDPOINT_VARIABLE}=MODEL@BASE_URL."
)

_MODEL = "simulated-model"
_SPAM_SEEN = Path(".perf_dagster/example_spam.txt")  # beside the answers, so that both are deleted together


def real_provider() -> OpenAIProvider | None:
    setting = os.environ.get(ENDPOINT_VARIABLE, "").strip()
    if not setting:
        return None
    parts = re.fullmatch(r"(.+?)@(https?://.+)", setting)
    if parts is None:
        raise BatchError(
            f"{ENDPOINT_VARIABLE} must be MODEL@BASE_URL, such as llama3.2@http://localhost:11434/v1."
        )
    key = dg.EnvVar(KEY_VARIABLE) if os.environ.get(KEY_VARIABLE) else None
    return OpenAIProvider(model=parts[1], base_url=parts[2], api_key=key)


@dg.resource(description=SIMULATED_NOTICE)
def simulated_provider(context: dg.InitResourceContext) -> Iterator[OpenAIProvider]:
    """Each step's process serves its own, on a thread that ends with the step."""
    if context.log is not None:
        context.log.info(SIMULATED_NOTICE)
    seen = _SPAM_SEEN.read_text().splitlines() if _SPAM_SEEN.exists() else []
    with SimulatedProvider(respond=partial(_answer, seen), latency_s=0.1, latency_sigma=0.3) as server:
        yield OpenAIProvider(
            base_url=server.base_url,
            endpoint_id="simulated",  # the port differs each time, and must not make the answers look new
            model=_MODEL,
            prices={_MODEL: {"input_mtok": 1.0, "output_mtok": 5.0}},
        )


def _answer(spam_seen: list[str], call: Call) -> dict[str, object] | str:
    """Spam fools the model in the first run that sends it, so that asking again is a repair that works."""
    if call.prompt in spam_seen:
        return {"category": "account", "urgent": False, "summary": "Spam"}
    if (problem := find_problem(call.prompt)) is None:
        _SPAM_SEEN.parent.mkdir(exist_ok=True)
        with _SPAM_SEEN.open("a") as file:
            print(call.prompt, file=file)
        return "Roses are red, violets are blue."
    category, summary = problem
    category = "billing" if BAD_ADVICE in call.prompt else category
    return {"category": category, "urgent": URGENT_ENDING in call.prompt, "summary": summary}
