"""What one model call is charged, and what counts toward caps while that is unknown."""

from enum import Enum

from runspan import conventions as names
from runspan.budget.ledger import Charge, Unpriced
from runspan.guard import warn_once
from runspan.pipeline.delivery import Pipeline
from runspan.recording.context import Frame
from runspan.recording.step import Step
from runspan.usage.prices import CATALOGUE, Price, stated_sum
from runspan.usage.tokens import ASSUMED_TOKENS, Usage
from runspan.usage.units import Conditions, Units, replace_tokens
from runspan.wire import content
from runspan.wire.exchange import BYTES_PER_TOKEN, Exchange
from runspan.wire.hosts import Server

_UNPRICED = (
    "another tracer reports a call to {!r}, which has no known price and so cannot count toward "
    "max_cost_usd; give one with runspan.init(prices=...)"
)


class Vantage(Enum):
    """How closely a call is seen. Where several layers see it, the closest is believed."""

    WIRE = "an SDK's request and the provider's own reply"
    CLIENT = "a client above the SDK, which knows its provider and settings"
    FRAMEWORK = "a framework or the user's code, which may only guess at them"
    REPORT = "another tracer's span, once the call is over"


class BilledCall(Step):
    """The part of a model call that deals in tokens and dollars."""

    _sent_to: str | None = None
    """The model that the call inside this one asked for, as after a fallback."""
    _held: Charge | None = None
    _prompt_size = 0

    def __init__(
        self,
        outer: Frame | None,
        exchange: Exchange,
        server: Server,
        vantage: Vantage,
        pipeline: Pipeline | None = None,
    ) -> None:
        super().__init__(outer, pipeline)
        self.exchange, self.server, self.vantage = exchange, server, vantage
        self.model = model if isinstance(model := exchange.model(), str) else None
        self.asked_for_stream = exchange.is_streamed()
        self._requested_under = exchange.requested_under()
        self._prices = self.pipeline.prices if self.pipeline else CATALOGUE
        self._estimates = self.run is not None and self.run.ledger.caps_spending
        if self.run is not None and names.CONVERSATION_ID in self.run.attributes:
            exchange.in_named_conversation = True

    def take_stated(self, usage: Usage, total_tokens: int = 0) -> None:
        """Take counts that were stated for a call whose text we never saw."""
        exchange, read, written = self.exchange, usage.input_tokens, usage.output_tokens
        exchange.usage, exchange.finished = usage, True
        least = total_tokens - (ASSUMED_TOKENS if read is None else read)
        self._prompt_size = ASSUMED_TOKENS * BYTES_PER_TOKEN
        exchange.output_bytes = max(least, ASSUMED_TOKENS * (written is None)) * BYTES_PER_TOKEN

    def _hold_for_stream(self) -> None:
        """A stream may never be finished, so its prompt counts toward caps from the start."""
        if self.asked_for_stream and self.run is not None:
            tokens = content.estimate_tokens(self._prompt_size)
            self._held = Charge(Usage(), None, tokens, self._estimate(Usage(tokens, 0)))
            self.run.ledger.hold(self._held)

    def hold_cost_so_far(self) -> None:
        """Count toward caps what an open call has come to, since it may last for hours."""
        if self.run is not None and self._estimates and not self.ended:
            before, now = self._held or Charge(Usage(), None), self._charge(self.exchange)
            cost = now.cost_usd or now.estimated_cost_usd or 0
            self._held = Charge(Usage(), None, now.estimated_tokens, cost)
            more = cost - (before.estimated_cost_usd or 0)
            tokens = now.estimated_tokens - before.estimated_tokens
            self.run.ledger.hold(Charge(Usage(), None, tokens, more))

    def _price(self, conditions: Conditions, *models: str | None) -> Price | None:
        operation, server = self.exchange.operation, self.server
        if not self.exchange.is_metered:
            return self._prices.find_per_call(*models, operation)
        price = self._prices.find(
            server.provider, *models, conditions=conditions, address=server.address
        )
        return price or (None if self.model else self._prices.find_per_call(operation))

    def _listed_price(self) -> Price | Unpriced:
        """The price as far as the request tells, or else what the user would have to give."""
        model, is_metered = self.model, self.exchange.is_metered
        price = self._price(self._requested_under, model)
        if price is None and self.vantage is Vantage.FRAMEWORK and model and is_metered:
            # Before the request, a framework knows a class or a prefix, not the provider.
            price = self._prices.find(None, model.rpartition("/")[2])
        if price is not None:
            return price
        # A fee under the name of a model that has a price would apply to its other calls too.
        if model is None or (not is_metered and self._prices.find(self.server.provider, model)):
            return Unpriced(self.exchange.operation, is_metered)
        return Unpriced(model, is_metered)

    def _estimate(self, usage: Usage, units: Units | None = None) -> float | None:
        price = self._listed_price()
        return price.reckon(usage, units)[0] if isinstance(price, Price) else None

    def _charge(self, exchange: Exchange) -> Charge:
        if exchange.from_cache:
            return Charge(Usage(0, 0), 0.0)
        usage = (exchange.usage or Usage()).of_one_call(exchange.operation)
        answered = exchange.response_model if type(exchange.response_model) is str else None
        models, server = [answered, self._sent_to, self.model], self.server
        if server.provider == "aws.bedrock":  # only the request names the priced region
            models.append(models.pop(0))
        units, conditions = exchange.billed_units, exchange.billed_under or self._requested_under
        if units and usage.total_tokens is None and self._spent_no_tokens(units, models):
            usage = Usage(0, 0)
        priced, is_whole = stated_sum(exchange.reported_cost), True
        if priced is None:
            price = self._price(conditions, *models)

            def find(model: str) -> Price | None:
                return price if model in models else self._price(conditions, model)

            priced, is_whole = price.reckon(usage, units, find) if price else (None, False)
        cost = priced if is_whole else None
        if self.vantage is Vantage.REPORT:  # it may be a free, local model: guess at nothing
            if priced is None and self._estimates and usage.total_tokens:
                warn_once(_UNPRICED.format(self.cleaner.identifier(self.model or "unnamed")))
            return Charge(usage, cost, 0, priced or 0.0)
        if not self._estimates or (priced is not None and not usage.partial):
            return Charge(usage, cost, 0, priced)
        guess = Usage(usage.input_tokens, usage.output_tokens)
        if usage.partial:
            guess.input_tokens = usage.input_tokens or content.estimate_tokens(self._prompt_size)
            written = content.estimate_tokens(exchange.output_bytes)
            guess.output_tokens = max(usage.output_tokens or 0, written)
        return Charge(usage, cost, guess.total_tokens or 0, self._estimate(guess, units))

    def _spent_no_tokens(self, units: Units, models: list[str | None]) -> bool:
        """For a reply without counts, which a model that is billed by tokens has only left out."""
        prices = [book.find(self.server.provider, *models) for book in (self._prices, CATALOGUE)]
        by_tokens = any(price and price.by_tokens for price in prices)
        return self.exchange.is_metered and replace_tokens(units) and not by_tokens
