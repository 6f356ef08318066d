import random
import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers

from perf_dagster.records import BatchError, Usage
from perf_dagster.wire import OPENAI_CHAT, OPENAI_EMBEDDINGS, Endpoint, Pricer, price_lists
from tests.wire.support import NOWHERE

# Only looked up in the price list; nothing is sent.
URLS = {
    "openai": "https://api.openai.com/v1",
    "anthropic": "https://api.anthropic.com",
    "azure": "https://team.openai.azure.com/openai/v1",
    "google": "https://generativelanguage.googleapis.com/v1beta/openai",
    "openrouter": "https://openrouter.ai/api/v1",
    "deepseek": "https://api.deepseek.com",
    "perplexity": "https://api.perplexity.ai",
    "mistral": "https://api.mistral.ai/v1",
    "groq": "https://api.groq.com/openai/v1",
    "x-ai": "https://api.x.ai/v1",
}
MODELS = {provider.id: [model.id for model in provider.models] for provider in providers}
MODELS["azure"] += MODELS["openai"]
TIERS = [None, "default", "standard", "flex", "priority", "fast", "ultrafast"]


def pricer(model, url=NOWHERE, *, prices=None, params=None, batch=False, format=OPENAI_CHAT):
    return Pricer(
        Endpoint(format=format, base_url=url), model, prices=prices, params=params or {}, batch=batch
    )


def random_usage(rng):
    inputs = rng.choice([rng.randrange(3000), rng.randrange(1_000_000), 100_000, 200_001, 272_000, 272_001])
    outputs = rng.randrange(20_000)
    reads = rng.choice([0, rng.randint(0, inputs)])
    writes = rng.choice([0, rng.randint(0, inputs - reads), inputs - reads])
    return Usage(inputs, outputs, reads, writes, rng.randint(0, writes), rng.randint(0, outputs))


@pytest.mark.parametrize("provider_id", URLS)
def test_costs_equal_genai_prices_and_stay_under_the_bound(provider_id, monkeypatch):
    rng = random.Random(provider_id)
    compared = 0
    for _ in range(60):
        now = datetime(2027, 1, 5, rng.randrange(24), tzinfo=UTC)
        monkeypatch.setattr(price_lists, "datetime", type("Clock", (), {"now": lambda _, now=now: now}))
        model, batch = rng.choice(MODELS[provider_id]), rng.random() < 0.3
        params = rng.choice([{}, {}, {"speed": "fast"}])
        ours = pricer(model, URLS[provider_id], params=params, batch=batch)
        for _ in range(8 if ours.known else 0):
            usage, tier = random_usage(rng), rng.choice(TIERS)
            context = {"processing": "batch"} if batch else {"service_tier": tier} if tier else {}
            theirs = genai_prices.calc_price(
                genai_prices.Usage(
                    input_tokens=usage.input_tokens,
                    output_tokens=usage.output_tokens,
                    cache_read_tokens=usage.cache_read_tokens,
                    cache_write_tokens=usage.cache_write_tokens,
                    cache_write_1h_tokens=usage.cache_write_1h_tokens,
                    output_reasoning_tokens=usage.reasoning_tokens,
                ),
                model,
                provider_id=provider_id,
                price_context=context | params,
                genai_request_timestamp=now,
            )
            cost = ours.cost(usage, tier)
            expected = float(theirs.total_price)
            if batch and provider_id in ("openai", "azure"):  # their Batch APIs halve every model's price
                live = pricer(model, URLS[provider_id], params=params).cost(usage)
                expected = live / 2 if expected == pytest.approx(live) else expected
            assert cost == pytest.approx(expected, rel=1e-12), (model, usage, context)
            for slack in (0, 100_000):
                assert cost <= ours.upper_bound(usage.input_tokens + slack, usage.output_tokens)
            compared += 1
    assert compared > 150


@pytest.mark.parametrize(
    ("model", "vendor"),
    [
        ("gpt-5.5", "openai"),
        ("text-embedding-3-small", "openai"),
        ("claude-haiku-4-5", "anthropic"),
        ("anthropic/claude-haiku-4-5", "anthropic"),
        ("gemini/gemini-2.5-flash", "google"),
    ],
)
def test_behind_a_proxy_a_closed_model_has_its_vendors_price(model, vendor):
    direct = pricer(model.rpartition("/")[2], URLS[vendor]).cost(Usage(100, 10))
    assert pricer(model).cost(Usage(100, 10)) == direct > 0


@pytest.mark.parametrize(
    "model",
    [
        "mine",
        "gpt-oss-20b",
        "openai/gpt-oss-120b",
        "deepseek-r1",
        "mistral-7b",
        "kimi-k2",
        "qwen-claude-distill",
    ],
)
def test_an_open_model_on_your_own_server_has_no_price(model):
    unknown = pricer(model)
    assert (unknown.known, unknown.cost(Usage(100, 10))) == (False, None)
    with pytest.raises(BatchError, match="prices="):
        unknown.upper_bound(100, 10)


def test_unknown_is_never_zero():
    assert pricer("gpt-5.5").cost(None) is None
    assert not pricer("whisper-1", URLS["openai"]).known  # listed, but not by the token


def test_naming_the_tier_tightens_the_bound():
    standard = pricer("gpt-5.5", params={"service_tier": "default"})
    assert standard.upper_bound(100, 10) == pytest.approx(standard.cost(Usage(100, 10)))
    assert pricer("gpt-5.5").upper_bound(100, 10) == pytest.approx(standard.cost(Usage(100, 10), "priority"))


def test_the_users_prices_win():
    prices = {"gpt-5.5": {"input_mtok": 1, "output_mtok": 5, "cache_read_mtok": 0.1}}
    usage = Usage(3_000_000, 1_000_000, cache_read_tokens=1_000_000, cache_write_tokens=1_000_000)
    assert pricer("gpt-5.5", prices=prices).cost(usage, "flex") == pytest.approx(7.1)
    assert pricer("gpt-5.5", prices=prices, batch=True).cost(usage) == pytest.approx(3.55)
    assert pricer("gpt-5.5", prices=prices).upper_bound(3_000_000, 1_000_000) == pytest.approx(8)
    assert pricer("e", prices={"e": {"input_mtok": 0}}, format=OPENAI_EMBEDDINGS).cost(Usage(5, 0)) == 0


@pytest.mark.parametrize(
    ("rates", "named"),
    [
        ({"input_mtok": 1, "ouput_mtok": 5}, "'ouput_mtok'"),
        ({"input_mtok": 1}, "needs output_mtok"),
        ({"input_mtok": -1, "output_mtok": 5}, "0 or more"),
        ({"input_mtok": float("nan"), "output_mtok": 5}, "0 or more"),
        (1.5, "must look like"),
    ],
)
def test_a_bad_rate_is_named(rates, named):
    with pytest.raises(BatchError, match=named):
        pricer("m", prices={"m": rates})


def test_the_users_prices_spare_the_import():
    script = (
        "import sys; from perf_dagster.wire import *;"
        f"endpoint = Endpoint(format=OPENAI_CHAT, base_url={NOWHERE!r});"
        "Pricer(endpoint, 'm', prices={'m': {'input_mtok': 1, 'output_mtok': 1}}, params={});"
        "print(sorted({'genai_prices', 'pypdf'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"


BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com"
VERTEX = "https://aiplatform.googleapis.com/v1/projects/team/locations/"
HAIKU_ON_BEDROCK = "us.anthropic.claude-haiku-4-5-20251001-v1:0"


@pytest.mark.parametrize(
    ("model", "url", "dollars"),
    [
        ("models/gemini-2.5-flash", URLS["google"], 0.3),
        ("models/gemini-2.5-flash", NOWHERE, 0.3),
        ("google/gemini-2.5-flash", VERTEX + "us-east5", 0.3),
        (HAIKU_ON_BEDROCK, BEDROCK, 1.1),
        (HAIKU_ON_BEDROCK, NOWHERE, 1.1),
        (f"bedrock/{HAIKU_ON_BEDROCK}", NOWHERE, 1.1),
        (f"bedrock/converse/{HAIKU_ON_BEDROCK}", NOWHERE, 1.1),
        ("vertex_ai/claude-haiku-4-5@20251001", NOWHERE, 1),
        ("claude-haiku-4-5@20251001", VERTEX + "global", 1),
        ("claude-haiku-4-5@20251001", VERTEX + "us-east5", 1.1),
        ("openrouter/anthropic/claude-haiku-4.5", NOWHERE, 1),
    ],
)
def test_a_clouds_or_a_gateways_spelling_has_its_price(model, url, dollars):
    assert pricer(model, url).cost(Usage(1000, 0)) * 1000 == pytest.approx(dollars)


def test_keeping_calls_in_the_us_is_in_the_estimate_and_the_bound():
    """docs.aws.amazon.com/claude-platform/latest/userguide/data-residency"""
    anywhere, us, unset = (
        pricer("claude-opus-4-6", params=params)
        for params in ({"inference_geo": "global"}, {"inference_geo": "us"}, {})
    )
    assert us.cost(Usage(100, 10)) == pytest.approx(1.1 * anywhere.cost(Usage(100, 10)))
    assert unset.upper_bound(100, 10) == pytest.approx(1.1 * anywhere.upper_bound(100, 10))
