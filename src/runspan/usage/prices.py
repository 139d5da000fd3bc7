"""What a model call costs, from the user's own prices or genai-prices' offline catalogue."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache, partial
from numbers import Real
from typing import Any, NamedTuple

from runspan.guard import contain
from runspan.usage.catalogue import Listing, find_listing, provider_named
from runspan.usage.regions import premium_at
from runspan.usage.tokens import SummedUsage, Usage
from runspan.usage.units import Conditions, Units, is_modality, is_tokens

_LONG_WRITES = ("cache_write_1h", "cache_write_12h")
_RATE_NAMES = ("input", "output", "cache_read", "cache_write", *_LONG_WRITES)
_PER_CALL = "per_call"
# Catalogue prices change by date and time of day, and when its `UpdatePrices` fetches new ones.
_PRICE_PERIOD_SECONDS = 60
_TRIAL_CALLS = (Usage(1000, 300, 200, 100, 50), Usage(10**8, 300, 200, 100, 50))

Reckoning = tuple[float | None, bool]
"""The dollars for all of a call that could be priced, and whether that was the whole of it."""
_UNKNOWN: Reckoning = None, False


class _Rates(NamedTuple):
    """Dollars a million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    long_writes: Mapping[str, float]
    """By unit, for the caches that last longer than the provider's usual one."""

    @classmethod
    def from_given(cls, given: Mapping[str, float], premium: float = 1) -> "_Rates":
        rates = {name: rate * premium for name, rate in given.items()}
        fresh = rates.get("input", 0.0)
        return cls(
            fresh,
            rates.get("output", 0.0),
            rates.get("cache_read", fresh),
            rates.get("cache_write", fresh),
            {f"{name}_tokens": rates[name] for name in _LONG_WRITES if name in rates},
        )

    def cost(self, usage: Usage, units: Units | None = None) -> float:
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        micro_dollars = (
            max(0, (usage.input_tokens or 0) - read - written) * self.input
            + read * self.cache_read
            + written * self.cache_write
            + (usage.output_tokens or 0) * self.output
        )
        if units:
            for unit, rate in self.long_writes.items():
                tokens = units.get(unit, 0)
                micro_dollars += tokens * rate - min(tokens, written) * self.cache_write
        return micro_dollars / 1e6


_NO_RATES = ((-1, _Rates.from_given({})),)


@dataclass(frozen=True, slots=True)
class Price:
    """One model's rates, resolved once."""

    bands: tuple[tuple[int, _Rates], ...] = _NO_RATES
    """Rates by the input size above which they apply to the whole call, largest first."""
    listing: Listing | None = None
    """The catalogue's entry, which also prices audio, images, searches and requests."""
    needs_listing: bool = False
    """Even for plain tokens, `bands` do not tell all."""
    by_tokens: bool = True
    premium: float = 1
    """A regional host's factor, which `bands` have already."""
    per_call: float | None = None
    """The user's own dollars for each call, which stand for all that is not tokens."""

    def cost(self, usage: Usage, units: Units | None = None) -> float | None:
        dollars, is_whole = self.reckon(usage, units)
        return dollars if is_whole else None

    def reckon(
        self,
        usage: Usage,
        units: Units | None = None,
        find: "Callable[[str], Price | None] | None" = None,
    ) -> Reckoning:
        """`find` gives the price of another model that took a share of the call."""
        if not self.by_tokens:
            if self.per_call is not None:
                return self.per_call, True
        elif usage.input_tokens is None or usage.partial:
            return _UNKNOWN
        elif isinstance(usage, SummedUsage):
            return self._in_shares(usage, units or {}, find or (lambda _: None))
        rates = self.bands[0][1]
        if len(self.bands) > 1:
            rates = next(rates for start, rates in self.bands if (usage.input_tokens or 0) > start)
        dollars = round(rates.cost(usage, units) + (self.per_call or 0), 12)
        if not (units or self.needs_listing):
            return dollars, True
        try:
            return self._with_units(dollars, rates, usage, units or {})
        except ValueError:  # the parts overlap in a way that the reply does not spell out
            pass
        except Exception as error:
            contain("pricing a call with genai-prices", error)
        return dollars if self.by_tokens else None, False

    def _in_shares(
        self, usage: SummedUsage, units: Units, find: "Callable[[str], Price | None]"
    ) -> Reckoning:
        # A fee, and what is not tokens, are billed once for the whole call.
        once = {unit: amount for unit, amount in units.items() if not is_tokens(unit)}
        fee, (dollars, is_whole) = self.cost(Usage(0, 0)) or 0, self.reckon(Usage(0, 0), once)
        is_whole &= not usage.has_doubtful_share and all(
            units[unit] <= sum(share.units.get(unit, 0) for share in usage.shares)
            for unit in units.keys() - once.keys()
        )
        for model, counts, its_units in usage.shares:
            price = find(model) if model else self
            cost, is_priced = price.reckon(counts, its_units) if price else _UNKNOWN
            is_whole &= is_priced
            if cost is not None:
                dollars = round((dollars or 0) + cost - fee * (price is self), 12)
        return dollars, is_whole

    def _with_units(self, dollars: float, rates: _Rates, usage: Usage, units: Units) -> Reckoning:
        rated = {unit: amount for unit, amount in units.items() if self._has_rate(unit, rates)}
        is_whole = all(unit in rated or not amount for unit, amount in units.items())
        if self.listing and (self.needs_listing or rated.keys() - rates.long_writes.keys()):
            dollars = round(self.listing.cost(usage, rated, self.premium), 12)
        if not (self.by_tokens or dollars) and all(map(is_tokens, rated)):
            return _UNKNOWN  # billed by the hour or the page, which the reply does not tell
        return dollars, is_whole

    def _has_rate(self, unit: str, rates: _Rates) -> bool:
        if is_tokens(unit):
            if "audio" in unit and self.listing and self.listing.omits_audio:
                return False
            return unit in rates.long_writes or is_modality(unit)
        return self.listing.has_rate(unit) if self.listing else self.per_call is not None


class PriceBook:
    """The user's own prices by model or operation, with the catalogue behind them."""

    def __init__(self, prices: Mapping[str, Mapping[str, float]] | None = None) -> None:
        self._own = {
            model: own_price(rates, f"prices[{model!r}]") for model, rates in (prices or {}).items()
        }

    def find(
        self,
        provider: str | None,
        *models: str | None,
        conditions: Conditions = (),
        address: str | None = None,
    ) -> Price | None:
        """The price of the first of `models` that has one; the user's own prices come first."""
        for model in models:
            if model in self._own:
                return self._own[model]
        period = int(time.time()) // _PRICE_PERIOD_SECONDS
        for model in models:
            if model and (price := _listed_price(provider, model, conditions, address, period)):
                return price
        return None

    def find_per_call(self, *names: str | None) -> Price | None:
        """For a call that will not say what it spent: the first of `names` with a `per_call`."""
        for name in names:
            if name in self._own and (dollars := self._own[name].per_call) is not None:
                return Price(per_call=dollars, by_tokens=False)
        return None

    def cost(
        self,
        usage: Usage,
        provider: str | None,
        models: Iterable[object],
        *,
        stated: Any = None,
        address: str | None = None,
    ) -> float | None:
        """What one call cost: the `stated` sum if it is one, else `usage` at the model's price."""
        if (dollars := stated_sum(stated)) is not None:
            return dollars
        named = [model for model in models if type(model) is str]
        find = partial(self.find, provider, address=address)
        price = find(*named)
        dollars, is_whole = price.reckon(usage, None, find) if price else _UNKNOWN
        return dollars if is_whole else None


def stated_sum(stated: Any) -> float | None:
    """What a reply gives as its cost, if that can be dollars."""
    return float(stated) if type(stated) in (int, float) and 0 <= stated < math.inf else None


def own_price(rates: Mapping[str, float], argument: str) -> Price:
    """A price from the user's `rates`. An error says that they were given as `argument`."""
    allowed = [*(f"{name}_per_million" for name in _RATE_NAMES), _PER_CALL]
    named = set(rates) if isinstance(rates, Mapping) else set()
    if named != {_PER_CALL} and not set(allowed[:2]) <= named <= set(allowed):
        raise ValueError(
            f"{argument} needs {' and '.join(allowed[:2])}, "
            f"and may have {', '.join(allowed[2:])}; or it has {_PER_CALL} alone; got {rates!r}"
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
    per_call = given.pop(_PER_CALL, None)
    return Price(((-1, _Rates.from_given(given)),), by_tokens=bool(given), per_call=per_call)


@lru_cache(maxsize=512)
def _listed_price(
    provider: str | None, model: str, conditions: Conditions, address: str | None, period: int
) -> Price | None:
    if provider_named(provider or model.partition("/")[0]) == "ollama":  # the user's own machine
        return None if model.endswith("cloud") else Price()
    if provider == "openai" and "gpt-oss" in model and not str(address).endswith("openai.com"):
        return None  # it is only the format that is OpenAI's
    now = datetime.fromtimestamp(period * _PRICE_PERIOD_SECONDS, UTC)
    try:
        listing = find_listing(provider, model, conditions, now)
        return _price_of(listing, premium_at(address, model)) if listing else None
    except Exception as error:  # a later version may have changed anything
        contain("reading a price from genai-prices", error)
        return None


def _price_of(listing: Listing, premium: float) -> Price:
    """Our arithmetic stands in for the catalogue's, which is slow, only where the two agree."""
    bands = tuple(
        (start, _Rates.from_given(rates, premium)) for start, rates in listing.bands(_RATE_NAMES)
    )
    listed = [listing.cost(usage, {}, premium) for usage in _TRIAL_CALLS]
    ours = [Price(bands).cost(usage) or 0 for usage in _TRIAL_CALLS]
    by_tokens = listed[0] != listed[1] or listing.has_free_input
    agrees = by_tokens and all(map(math.isclose, listed, ours))
    return Price(bands, listing, not agrees, by_tokens, premium)


CATALOGUE = PriceBook()
"""The listed prices alone, for a run that has no tracer."""
