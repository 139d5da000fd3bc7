"""Calls that are billed by the second, the character or the call, or that do not say."""

import pytest

import runspan
from runspan.recording.context import current_frame
from runspan.recording.model_call import ModelCall
from runspan.usage.tokens import Usage
from runspan.wire.exchange import Exchange
from runspan.wire.hosts import Server

RATES = {"input_per_million": 1, "output_per_million": 2}


def call(model, units=None, usage=None, *, provider="openai", operation="chat", is_metered=True):
    exchange = Exchange({"model": model})
    exchange.operation, exchange.is_metered = operation, is_metered
    step = ModelCall.begin(current_frame(), exchange, Server(provider))
    exchange.usage, exchange.billed_units = usage, units
    exchange.assume_output()
    step.end()


def capped(**limits):
    return runspan.run("test", limits=runspan.RunLimits(**limits))


@pytest.mark.parametrize(
    ("provider", "model", "units", "cost"),
    [
        ("openai", "tts-1", {"input_characters": 1000}, 0.015),
        ("openai", "whisper-1", {"input_audio_seconds": 90.5}, 0.00905),
        ("openai", "whisper-1", {"audio_seconds": 60}, 0.006),
        ("openai", "gpt-live-1", {"input_audio_seconds": 60}, 0.05),
        ("groq", "whisper-large-v3-turbo", {"audio_seconds": 1}, 0.04 / 360),  # its minimum
        ("mistral", "mistral-ocr-2512", {"input_document_pages": 3}, 0.006),
        ("openai", "tts-1", {"input_characters": 1000, "images": 1}, None),
        ("openai", "dall-e-3", {"images": 1}, None),
        ("cohere", "rerank-v3.5", {"rerank_searches": 1}, None),
    ],
)
def test_other_units_are_priced_or_unknown_and_are_no_tokens(tracer, provider, model, units, cost):
    with capped(max_tokens=1) as run:
        for _ in range(2):
            call(model, units, provider=provider)

    assert run.events[0]["cost_usd"] == (cost and pytest.approx(cost))
    assert (run.usage.total_tokens, run.usage.partial, run.cost_partial) == (0, False, not cost)


@pytest.mark.parametrize(
    ("model", "units"),
    [
        ("gpt-4o-mini-tts", {"input_characters": 9}),
        ("unlisted", {"web_searches": 1}),
        ("whisper-1", None),
    ],
)
def test_counts_that_were_left_out_are_unknown(tracer, model, units):
    with runspan.run("test") as run:
        call(model, units)
    assert (run.cost_usd, run.cost_partial, run.usage.partial) == (None, True, True)


def test_tokens_do_not_price_a_model_that_is_billed_by_the_hour(tracer):
    with capped(max_cost_usd=1) as run:
        call("whisper-1", usage=Usage(10, 10))
        with pytest.raises(runspan.RunLimitExceeded, match=r"earlier call is unknown.*per_call"):
            call("whisper-1")
    assert run.cost_usd is None


def test_a_cost_cap_admits_and_counts_a_model_without_token_rates(tracer):
    with capped(max_cost_usd=0.02) as run, pytest.raises(runspan.RunLimitExceeded, match="03 used"):
        for _ in range(3):
            call("tts-1", {"input_characters": 1000})
    assert len(run.events) == 2


def test_modality_rates_apply_beside_the_counts(tracer):
    units = {"input_image_tokens": 100, "output_image_tokens": 1000}
    with runspan.run("test") as run:
        call("gpt-image-1.5", units, Usage(150, 1010))
    assert run.cost_usd == pytest.approx((50 * 5 + 100 * 8 + 10 * 10 + 1000 * 32) / 1e6)


@pytest.mark.parametrize("operation", ["rerank", "ocr", "classification", "decision"])
def test_some_operations_have_no_output(operation):
    runspan.init(exporters=[], prices={"mine": RATES})
    with runspan.run("test") as run:
        call("mine", usage=Usage(1000), operation=operation)
    assert (run.cost_usd, run.usage.partial) == (0.001, False)


@pytest.mark.parametrize(
    ("price", "units", "usage", "cost"),
    [
        ({"per_call": 0.04}, {"images": 2}, None, 0.04),
        ({"per_call": 0.04}, None, None, 0.04),
        ({"per_call": 0.04} | RATES, {"web_searches": 1}, Usage(1000, 1000), 0.043),
        ({"per_call": 0.04} | RATES, None, None, None),
        (RATES, {"web_searches": 1}, Usage(1000, 1000), None),
        (RATES, {"input_image_tokens": 10}, Usage(1000, 1000), 0.003),
    ],
)
def test_per_call_stands_for_all_that_is_not_tokens(price, units, usage, cost):
    runspan.init(exporters=[], prices={"mine": price})
    with runspan.run("test") as run:
        call("mine", units, usage)
    assert run.cost_usd == cost


@pytest.mark.parametrize(("model", "name"), [(None, "batch"), ("gpt-4o", "batch"), ("sora",) * 2])
def test_an_unmetered_call_has_only_the_price_that_its_refusal_asks_for(model, name):
    def batch():
        call(model, usage=Usage(10, 10), operation="batch", is_metered=False)

    runspan.init(exporters=[], prices={"gpt-4o": RATES})
    with runspan.run("test") as run:
        batch()
    assert (run.cost_usd, run.cost_partial) == (None, True)
    with capped(max_cost_usd=1) as run, pytest.raises(runspan.RunLimitExceeded) as refusal:
        batch()
    assert f"prices={{'{name}': {{'per_call': ...}}}}" in str(refusal.value)
    assert not run.events

    runspan.init(exporters=[], prices={name: {"per_call": 0.5} | RATES})
    with capped(max_cost_usd=1) as run:
        batch()
    assert (run.cost_usd, run.cost_partial) == (0.5, False)
