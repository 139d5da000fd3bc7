"""Finds a model's list price in genai-prices, through that package's public names alone."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from types import SimpleNamespace
from typing import Any

from runspan.usage.tokens import Usage
from runspan.usage.units import Conditions, Units

_STANDARD_TIERS = frozenset(
    {"auto", "default", "standard", "standard_only", "on_demand", "global", "not_available", ""}
)
# By the name on a span: the catalogue's id, then what litellm and the frameworks call it.
_PROVIDERS = {
    "aws.bedrock": "aws bedrock bedrock_converse bedrock_mantle amazon_bedrock",
    "azure.ai.openai": "azure azure_openai azure_text",
    "azure.ai.inference": "azure azure_ai",
    "gcp.gemini": "google gemini google_genai google_gla",
    "gcp.vertex_ai": "google google_vertexai google_vertex",
    "gcp.gen_ai": "google",
    "cohere": "cohere cohere_chat",
    "fireworks": "fireworks fireworks_ai",
    "github-copilot": "github-copilot github_copilot",
    "mistral": "mistral mistral_ai mistralai codestral",
    "moonshot_ai": "moonshotai moonshot",
    "ollama": "ollama ollama_chat",
    "openai": "openai text-completion-openai custom_openai",
    "together": "together together_ai",
    "voyageai": "voyageai voyage",
    "x_ai": "x-ai xai",
}
_CATALOGUE_IDS = {name: others.split()[0] for name, others in _PROVIDERS.items()}
_NAMES = {other: name for name, others in reversed(_PROVIDERS.items()) for other in others.split()}
# Nobody else can host these, so behind any gateway the maker's price is the list price.
_CLOSED_MODELS = re.compile(r"claude-|gemini-|grok-|gpt-(?!oss)|o\d|text-embedding-(3|ada)")
_BEDROCK_MODELS = re.compile(r"([\w-]+\.)?(anthropic|amazon|meta|mistral|deepseek)\.")
# The catalogue wants to be told the whole of which a unit is a part.
_WHOLES = {
    "audio_seconds": ("input_audio_seconds", "output_audio_seconds"),
    "input_document_pages": ("input_annotated_document_pages",),
}


class Listing:
    """The catalogue's prices for one model, at one time and under given conditions."""

    def __init__(self, found: Any, now: datetime, context: Mapping[str, str]) -> None:
        self._found, self._now, self._has_context = found, now, bool(context)
        self._prices = found.model.get_prices(now, context)

    @property
    def has_free_input(self) -> bool:
        """As against no rate for tokens, because the model is billed for something else."""
        is_empty = self._prices == type(self._prices)()
        return bool(is_empty or getattr(self._prices, "input_mtok", None) == 0)

    @property
    def omits_audio(self) -> bool:
        """OpenAI's audio models bill far more for audio, and some are listed for text alone."""
        is_for_audio = re.match(r"gpt-.*audio", self._found.model.id) is not None
        return is_for_audio and getattr(self._prices, "input_audio_mtok", None) is None

    def bands(self, names: tuple[str, ...]) -> list[tuple[int, dict[str, float]]]:
        """Those rates a million tokens, by the input size above which they apply, largest first."""
        keys = {name: f"{name}_mtok" for name in names}
        listed = {name: getattr(self._prices, key, None) for name, key in keys.items()}
        rates = {name: rate for name, rate in listed.items() if rate is not None}
        starts = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
        return [
            (start, {name: _rate_above(rate, start) for name, rate in rates.items()})
            for start in sorted({-1, *starts}, reverse=True)
        ]

    def has_rate(self, unit: str) -> bool:
        # Unlike the catalogue's own `Usage`, a plain object may name any unit without a warning.
        some, none = SimpleNamespace(**_with_wholes({unit: 1000})), SimpleNamespace()
        return self._calculate(some, 1) > self._calculate(none, 1)

    def cost(self, usage: Usage, units: Units, premium: float = 1) -> float:
        """Raises ValueError if the counts overlap in a way that they do not spell out."""
        from genai_prices import Usage as ListedUsage

        counts = ListedUsage(
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            output_reasoning_tokens=usage.reasoning_tokens,
            **_with_wholes(units),
        )
        return self._calculate(counts, premium)

    def _calculate(self, counts: object, premium: float) -> float:
        if self._has_context:  # the model's own method drops it for a model that is resold
            sums = SimpleNamespace(**self._prices.calc_price(counts))
        else:  # but knows of minimum charges
            model, provider = self._found.model, self._found.provider
            sums = model.calc_price(counts, provider, genai_request_timestamp=self._now)
        return float(sums.total_price) + (premium - 1) * float(sums.input_price + sums.output_price)


def find_listing(
    provider: str | None, model: str, conditions: Conditions, now: datetime
) -> Listing | None:
    if (found := _look_up(provider, model)) is None:
        return None
    special = {key: value for key, value in conditions if value not in _STANDARD_TIERS}
    for key, value in special.items():
        if not any(
            variant.when.get(key) == value
            for variant in found.model.price_variants or ()
            if variant.constraint is None or variant.constraint.active(now)
        ):
            return None  # the standard rate would be a wrong answer
    return Listing(found, now, special)


def _with_wholes(units: Units) -> dict[str, float]:
    completed = dict(units)
    for whole, parts in _WHOLES.items():
        if amount := sum(units.get(part, 0) for part in parts):
            completed[whole] = max(amount, units.get(whole, 0))
    return completed


def _rate_above(rate: Any, start: int) -> float:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
    return float(reached[-1] if reached else getattr(rate, "base", rate))


def provider_named(name: str) -> str:
    """The standard name of a provider that a library calls `name`."""
    # litellm has "vertex_ai-language-models", "vertex_ai-anthropic_models" and more.
    return "gcp.vertex_ai" if name.startswith("vertex_ai") else _NAMES.get(name, name)


def _look_up(provider: str | None, model: str) -> Any:
    from genai_prices import Usage as ListedUsage
    from genai_prices import calc_price

    for seller, name in _listings_to_try(provider and provider_named(provider), model):
        with suppress(LookupError):
            seller = _CATALOGUE_IDS.get(seller, seller) if seller else None
            return calc_price(ListedUsage(), name, provider_id=seller)
    return None


def _listings_to_try(provider: str | None, model: str) -> Iterator[tuple[str | None, str]]:
    """Sellers, and their names for the model, the most exact first."""
    if provider is None and _BEDROCK_MODELS.match(model):
        provider = "aws.bedrock"
    prefix, _, rest = model.partition("/")
    if rest and provider in (None, "openai"):  # a gateway's "anthropic/claude-sonnet-4-5"
        if (seller := provider_named(prefix)) in _PROVIDERS or _CLOSED_MODELS.match(rest):
            # A server of one's own names open models after their makers in the same way.
            if provider is None or _CLOSED_MODELS.match(rest):
                yield from _listings_to_try(seller, rest)
        elif provider is None:
            yield seller, rest
    yield provider, model
    # Without a resource's path or a route, and with Vertex's "@" and Azure's "35" respelled.
    bare = model.rpartition("/")[2].replace("@", "-").replace("gpt-35", "gpt-3.5")
    if provider == "openrouter":
        yield provider, re.sub(r":(nitro|floor|online|exacto)$", "", model)
    elif provider != "openai" and provider is not None:
        yield provider, bare
    if provider == "fireworks":
        yield provider, f"accounts/fireworks/models/{bare}"
    if provider == "aws.bedrock":  # whose prices differ from the makers'
        yield provider, re.sub(r"^(us|eu|apac|au|jp|ca|us-gov)\.", "", bare)
    elif _CLOSED_MODELS.match(bare):
        yield None, bare
