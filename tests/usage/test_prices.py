import random

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

import runspan
from runspan.usage.prices import CATALOGUE, PriceBook
from runspan.usage.tokens import Usage


def test_the_arithmetic_agrees_with_genai_prices_for_every_listed_model():
    chance, compared = random.Random(0), 0
    for provider in get_snapshot().providers:
        models = provider.models
        for model in models if len(models) < 150 else chance.sample(models, 50):
            for when in [{}, *(variant.when for variant in model.price_variants or ())]:
                price = CATALOGUE.find(provider.id, model.id, conditions=tuple(when.items()))
                if price is None or not price.by_tokens or not model.is_match(model.id.lower()):
                    continue
                fresh, read, written, output = (
                    chance.choice([0, 7, 5_000, 128_000, 200_000, 400_000]) for _ in range(4)
                )
                for_1h = written // 2 if price.bands[0][1].long_writes else 0
                units = {"cache_write_1h_tokens": for_1h} if for_1h else {}
                counts = {"input_tokens": fresh + read + written, "output_tokens": output}
                counts |= {"cache_read_tokens": read, "cache_write_tokens": written}
                theirs = genai_prices.calc_price(
                    genai_prices.Usage(**counts, **units),
                    model.id,
                    provider_id=provider.id,
                    price_context=when,
                )
                ours = price.cost(Usage(**counts), units)
                assert ours == pytest.approx(float(theirs.total_price), abs=1e-11), (model.id, when)
                compared += 1
    assert compared > 1500


SONNET = "anthropic.claude-sonnet-4-5-20250929-v1:0"
HAIKU = "anthropic.claude-3-haiku-20240307-v1:0"
SPELLINGS = {
    ("openai", "gpt-4o-mini"): [
        ("openai", "gpt-4o-mini-2024-07-18"),
        ("openai", "openai/gpt-4o-mini"),
        ("azure.ai.openai", "gpt-4o-mini"),
        ("litellm_proxy", "gpt-4o-mini"),
        (None, "gpt-4o-mini"),
    ],
    ("openai", "gpt-3.5-turbo"): [("azure.ai.openai", "gpt-35-turbo")],
    ("anthropic", "claude-sonnet-4-5"): [
        ("openai", "anthropic/claude-sonnet-4-5"),
        ("openai", "claude-sonnet-4-5"),
        ("azure.ai.inference", "claude-sonnet-4-5"),
        (None, "anthropic/claude-sonnet-4-5"),
    ],
    ("anthropic", "claude-opus-4-1"): [("gcp.vertex_ai", "claude-opus-4-1@20250805")],
    ("google", "claude-sonnet-4-5"): [("gcp.vertex_ai", "claude-sonnet-4-5@20250929")],
    ("google", "claude-3-5-sonnet"): [("gcp.vertex_ai", "claude-3-5-sonnet-v2@20241022")],
    ("google", "gemini-2.5-flash"): [
        ("openai", "gemini-2.5-flash"),
        ("gcp.gemini", "models/gemini-2.5-flash"),
        ("gcp.vertex_ai", "google/gemini-2.5-flash"),
        ("gcp.vertex_ai", "publishers/google/models/gemini-2.5-flash"),
    ],
    ("aws", f"us.{SONNET}"): [("aws.bedrock", f"eu.{SONNET}"), (None, f"us.{SONNET}")],
    ("aws", HAIKU): [
        ("bedrock_converse", HAIKU),
        ("aws.bedrock", f"converse/{HAIKU}"),
        ("aws.bedrock", f"arn:aws:bedrock:us-east-1::foundation-model/{HAIKU}"),
    ],
    ("aws", "deepseek.r1-v1:0"): [("aws.bedrock", "us.deepseek.r1-v1:0")],
    ("groq", "openai/gpt-oss-120b"): [(None, "groq/openai/gpt-oss-120b")],
    ("x-ai", "grok-3"): [("x_ai", "grok-3"), ("xai", "grok-3")],
    ("moonshotai", "kimi-k2-0711-preview"): [("moonshot_ai", "kimi-k2-0711-preview")],
    ("openrouter", "anthropic/claude-sonnet-4.5"): [
        ("openrouter", "anthropic/claude-sonnet-4.5:nitro"),
        (None, "openrouter/anthropic/claude-sonnet-4.5"),
    ],
    ("together", "meta-llama/Llama-3.3-70B-Instruct-Turbo"): [
        ("together_ai", "meta-llama/Llama-3.3-70B-Instruct-Turbo")
    ],
}


@pytest.mark.parametrize(("seller", "listed"), SPELLINGS)
def test_a_well_known_model_is_found_under_the_names_that_users_write(seller, listed):
    tokens = {"input_tokens": 1000, "output_tokens": 7}
    theirs = genai_prices.calc_price(genai_prices.Usage(**tokens), listed, provider_id=seller)
    for spelling in SPELLINGS[seller, listed]:
        assert CATALOGUE.find(*spelling).cost(Usage(**tokens)) == float(theirs.total_price), (
            spelling
        )


@pytest.mark.parametrize("spelling", [("ollama", "llama3.2"), (None, "ollama_chat/llama3.2")])
def test_a_local_model_is_free(spelling):
    assert CATALOGUE.find(*spelling).cost(Usage(1000, 1000)) == 0


@pytest.mark.parametrize(
    ("provider", "model"),
    [
        ("openai", "meta-llama/Llama-3.3-70B-Instruct"),
        ("openai", "deepseek/deepseek-chat"),
        ("azure.ai.openai", "my-deployment"),
        ("ollama", "gpt-oss:120b-cloud"),
    ],
)
def test_a_price_that_could_be_anyones_is_unknown(provider, model):
    assert CATALOGUE.find(provider, model) is None


def test_the_users_prices_override_the_catalogue_and_may_have_cache_rates():
    rates = {"input_per_million": 10, "output_per_million": 20, "cache_read_per_million": 1}
    price = PriceBook({"gpt-4o": rates}).find("openai", "gpt-4o-2024-08-06", "gpt-4o")
    assert price.cost(Usage(1000, 10, 500, 100)) == (400 * 10 + 500 * 1 + 100 * 10 + 10 * 20) / 1e6


@pytest.mark.parametrize(
    "rates",
    [
        {"input_per_million": 1},
        {"input": 1, "output": 2},
        3,
        *(
            {"input_per_million": 1, "output_per_million": bad}
            for bad in (-1, "2", None, [2], float("nan"))
        ),
    ],
)
def test_bad_prices_are_refused_by_name(rates):
    with pytest.raises(ValueError, match=r"prices\['mine'\].*output_per_million"):
        runspan.Tracer(prices={"mine": rates})
