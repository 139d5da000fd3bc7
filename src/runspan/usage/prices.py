"""What a model call costs, from the user's own prices or genai-prices' offline catalogue."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

from runspan.usage.tokens import Usage

CACHE_WRITE_1H = "cache_write_1h_tokens"

_RATE_NAMES = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
_STANDARD_TIERS = frozenset({"auto", "default", "standard", "standard_only", "on_demand"})
_CATALOGUE_PROVIDERS = {
    "aws.bedrock": "aws",
    "azure.ai.openai": "azure",
    "azure.ai.inference": "azure",
    "gcp.gemini": "google",
    "gcp.vertex_ai": "google",
    "gcp.gen_ai": "google",
    "moonshot_ai": "moonshotai",
    "x_ai": "x-ai",
}
# Nobody can host these, so behind any gateway the maker's price is the list price.
_CLOSED_MODELS = ("claude-", "gemini-", "grok-")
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


class PriceBook:
    def __init__(self, prices: Mapping[str, Mapping[str, float]] | None = None) -> None:
        self._own = {model: _own_price(model, rates) for model, rates in (prices or {}).items()}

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


def _own_price(model: str, rates: Mapping[str, float]) -> Price:
    allowed = [f"{name}_per_million" for name in _RATE_NAMES]
    if not isinstance(rates, Mapping) or not set(allowed[:2]) <= rates.keys() <= set(allowed):
        raise ValueError(
            f"prices[{model!r}] needs {' and '.join(allowed[:2])}, "
            f"and may have {', '.join(allowed[2:])}; got {rates!r}"
        )
    given = {}
    for name, rate in rates.items():
        if isinstance(rate, str | bool | None) or not 0 <= float(rate) < math.inf:
            raise ValueError(f"prices[{model!r}][{name!r}] must be 0 or more dollars, not {rate!r}")
        given[name.removesuffix("_per_million")] = float(rate)
    return Price(((-1, _Rates.from_given(given)),))


@lru_cache(maxsize=512)
def _listed_price(
    provider: str | None, model: str, conditions: Conditions, period: int
) -> Price | None:
    entry = _catalogue_entry(provider, model)
    if entry is None:
        return None
    special = {key: value for key, value in conditions if value not in _STANDARD_TIERS}
    variants = [variant.when for variant in entry.price_variants or ()]
    if not all(any(when.get(key) == value for when in variants) for key, value in special.items()):
        return None  # the standard rate would be a wrong answer
    listing = entry.get_prices(datetime.fromtimestamp(period * _PRICE_PERIOD_SECONDS, UTC), special)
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


def _catalogue_entry(provider: str | None, model: str) -> Any:
    from genai_prices.data_snapshot import get_snapshot

    sellers = [_CATALOGUE_PROVIDERS.get(provider, provider) if provider else None]
    if provider == "openai" and model.startswith(_CLOSED_MODELS):
        sellers.append(None)
    for seller in sellers:
        try:
            return get_snapshot().find_provider_model(model, None, seller, None)[1]
        except LookupError:
            continue
    return None


CATALOGUE = PriceBook()
"""The listed prices alone, for a run that has no tracer."""
