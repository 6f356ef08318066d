"""Where the example's requests go: to a simulated provider, unless one setting names a real one."""

import os
import re
from collections.abc import Iterator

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
    with SimulatedProvider(respond=_answer, latency_s=0.1, latency_sigma=0.3) as server:
        yield OpenAIProvider(
            base_url=server.base_url,
            endpoint_id="simulated",  # the port differs each time, and must not make the answers look new
            model=_MODEL,
            prices={_MODEL: {"input_mtok": 1.0, "output_mtok": 5.0}},
        )


def _answer(call: Call) -> dict[str, object] | str:
    if (problem := find_problem(call.prompt)) is None:
        return "Roses are red, violets are blue."
    category, summary = problem
    category = "billing" if BAD_ADVICE in call.prompt else category
    return {"category": category, "urgent": URGENT_ENDING in call.prompt, "summary": summary}
