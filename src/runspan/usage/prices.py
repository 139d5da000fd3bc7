"""What a model call costs, from the user's own prices or genai-prices' offline catalogue."""

import math
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from numbers import Real
from typing import Any, NamedTuple

from runspan.usage.tokens import Usage

CACHE_WRITE_1H = "cache_write_1h_tokens"

_RATE_NAMES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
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
# Catalogue prices change by date and by time of day, always on the half hour.
_PRICE_PERIOD_SECONDS = 1800

Conditions = tuple[tuple[str, str], ...]
"""What a request was billed under, as genai-prices names it: `(("service_tier", "flex"),)`."""


class _Rates(NamedTuple):
    """Dollars a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    cache_write_1h: float | None

    @classmethod
    def from_given(cls, given: Mapping[str, float]) -> "_Rates":
        fresh = given.get("input", 0.0)
        return cls(
            fresh,
            given.get("output", 0.0),
            given.get("cache_read", fresh),
            given.get("cache_write", fresh),
            given.get("cache_write_1h"),
        )

    def cost(self, usage: Usage, written_for_1h: int) -> float | None:
        if written_for_1h and self.cache_write_1h is None:
            return None
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        micro_dollars = (
            max(0, (usage.input_tokens or 0) - read - written) * self.input
            + read * self.cache_read
            + max(0, written - written_for_1h) * self.cache_write
            + written_for_1h * (self.cache_write_1h or 0)
            + (usage.output_tokens or 0) * self.output
        )
        return round(micro_dollars / 1e6, 12)


@dataclass(frozen=True, slots=True)
class Price:
    """One model's rates, resolved once."""

    bands: tuple[tuple[int, _Rates], ...]
    """Rates by the input size above which they apply to the whole call, largest first."""
    listing: Any = None
    """The catalogue's entry, which also prices audio, images, searches and requests."""
    needs_listing: bool = False

    def cost(self, usage: Usage, units: Mapping[str, int] | None = None) -> float | None:
        """`units` are further billed amounts under genai-prices' names, such as `web_searches`."""
        if usage.input_tokens is None or usage.partial:
            return None
        rates = self.bands[0][1]
        if len(self.bands) > 1:
            rates = next(rates for start, rates in self.bands if usage.input_tokens > start)
        cost = rates.cost(usage, units.get(CACHE_WRITE_1H, 0) if units else 0)
        if cost is not None and self.listing is not None:
            if self.needs_listing or (units and units.keys() != {CACHE_WRITE_1H}):
                return self._listed_cost(usage, units or {})
        return cost

    def _listed_cost(self, usage: Usage, units: Mapping[str, int]) -> float | None:
        from genai_prices import Usage as ListedUsage

        counts = {
            "input_tokens": usage.input_tokens,
            "output_tokens": usage.output_tokens,
            "cache_read_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
            "output_reasoning_tokens": usage.reasoning_tokens,
        }
        try:
            return float(self.listing.calc_price(ListedUsage(**counts, **units))["total_price"])
        except ValueError:  # the parts overlap in a way that the reply does not spell out
            return None


_FREE = Price(((-1, _Rates(0.0, 0.0, 0.0, 0.0, 0.0)),))


class PriceBook:
    """The user's own prices by model, with the catalogue behind them."""

    def __init__(self, prices: Mapping[str, Mapping[str, float]] | None = None) -> None:
        self._own = {
            model: own_price(rates, f"prices[{model!r}]") for model, rates in (prices or {}).items()
        }

    def find(
        self, provider: str | None, *models: str | None, conditions: Conditions = ()
    ) -> Price | None:
        """The price of the first of `models` that has one; the user's own prices come first."""
        for model in models:
            if model in self._own:
                return self._own[model]
        period = int(time.time()) // _PRICE_PERIOD_SECONDS
        for model in models:
            if model and (price := _listed_price(provider, model, conditions, period)):
                return price
        return None

    def cost(
        self,
        usage: Usage,
        provider: str | None,
        models: Iterable[object],
        *,
        stated: Any = None,
        units: Mapping[str, int] | None = None,
        conditions: Conditions = (),
    ) -> float | None:
        """What one call cost: the `stated` sum if it is one, else `usage` at the model's price."""
        if type(stated) in (int, float) and 0 <= stated < math.inf:
            return float(stated)
        if usage.partial:
            return None
        named = [model for model in models if type(model) is str]
        price = self.find(provider, *named, conditions=conditions)
        return price.cost(usage, units) if price else None


def own_price(rates: Mapping[str, float], argument: str) -> Price:
    """A price from the user's `rates`. An error says that they were given as `argument`."""
    allowed = [f"{name}_per_million" for name in _RATE_NAMES]
    if not isinstance(rates, Mapping) or not set(allowed[:2]) <= rates.keys() <= set(allowed):
        raise ValueError(
            f"{argument} needs {' and '.join(allowed[:2])}, "
            f"and may have {', '.join(allowed[2:])}; got {rates!r}"
        )
    given: dict[str, float] = {}
    for name, rate in rates.items():
        if (
            isinstance(rate, bool)
            or not isinstance(rate, Real | Decimal)
            or not 0 <= float(rate) < math.inf
        ):
            raise ValueError(f"{argument}[{name!r}] must be 0 or more dollars, not {rate!r}")
        given[name.removesuffix("_per_million")] = float(rate)
    return Price(((-1, _Rates.from_given(given)),))


@lru_cache(maxsize=512)
def _listed_price(
    provider: str | None, model: str, conditions: Conditions, period: int
) -> Price | None:
    if provider_named(provider or model.partition("/")[0]) == "ollama":  # the user's own machine
        return None if model.endswith("cloud") else _FREE
    entry = _catalogue_entry(provider, model)
    if entry is None:
        return None
    special = {key: value for key, value in conditions if value not in _STANDARD_TIERS}
    now = datetime.fromtimestamp(period * _PRICE_PERIOD_SECONDS, UTC)
    variants = [
        variant.when
        for variant in entry.price_variants or ()
        if variant.constraint is None or variant.constraint.active(now)
    ]
    if not all(any(when.get(key) == value for when in variants) for key, value in special.items()):
        return None  # the standard rate would be a wrong answer
    listing = entry.get_prices(now, special)
    listed = {key: rate for key, rate in vars(listing).items() if rate is not None}
    if listed and "input_mtok" not in listed:
        return None  # billed by the hour or the page, which tokens do not tell
    rates = {name: listed[f"{name}_mtok"] for name in _RATE_NAMES if f"{name}_mtok" in listed}
    starts = {tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ())}
    bands = tuple(
        (start, _Rates.from_given({name: _rate_above(rate, start) for name, rate in rates.items()}))
        for start in sorted({-1, *starts}, reverse=True)
    )
    return Price(bands, listing, "requests_kcount" in listed or "output_reasoning_mtok" in listed)


def _rate_above(rate: Any, start: int) -> float:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
    return float(reached[-1] if reached else getattr(rate, "base", rate))


def provider_named(name: str) -> str:
    """The standard name of a provider that a library calls `name`."""
    # litellm has "vertex_ai-language-models", "vertex_ai-anthropic_models" and more.
    return "gcp.vertex_ai" if name.startswith("vertex_ai") else _NAMES.get(name, name)


def _catalogue_entry(provider: str | None, model: str) -> Any:
    from genai_prices.data_snapshot import get_snapshot

    for seller, name in _listings_to_try(provider and provider_named(provider), model):
        with suppress(LookupError):
            seller = _CATALOGUE_IDS.get(seller, seller) if seller else None
            return get_snapshot().find_provider_model(name, None, seller, None)[1]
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


CATALOGUE = PriceBook()
"""The listed prices alone, for a run that has no tracer."""
