"""What one model call is charged, and what counts toward caps while that is unknown."""

from enum import Enum

from runspan.budget.ledger import Charge
from runspan.guard import warn_once
from runspan.pipeline.delivery import Pipeline
from runspan.recording.context import Frame
from runspan.recording.step import Step
from runspan.usage.prices import CATALOGUE, Price
from runspan.usage.tokens import ASSUMED_TOKENS, Usage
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
            tokens, price = content.estimate_tokens(self._prompt_size), self._listed_price()
            cost = price.cost(Usage(tokens, 0)) if price else None
            self._held = Charge(Usage(), None, tokens, cost)
            self.run.ledger.hold(self._held)

    def _listed_price(self) -> Price | None:
        price = self._prices.find(
            self.server.provider, self.model, conditions=self._requested_under
        )
        if price is None and self.vantage is Vantage.FRAMEWORK and self.model:
            # Before the request, a framework knows a class or a prefix, not the provider.
            return self._prices.find(None, self.model.rpartition("/")[2])
        return price

    def _charge(self, exchange: Exchange) -> Charge:
        if exchange.from_cache:
            return Charge(Usage(0, 0), 0.0)
        usage = (exchange.usage or Usage()).of_one_call(exchange.operation)
        models = [exchange.response_model, self._sent_to, self.model]
        if self.server.provider == "aws.bedrock":  # only the request names the priced region
            models.append(models.pop(0))
        cost = self._prices.cost(
            *(usage, self.server.provider, models),
            stated=exchange.reported_cost,
            units=exchange.billed_units,
            conditions=exchange.billed_under or self._requested_under,
        )
        if self.vantage is Vantage.REPORT:  # it may be a free, local model: guess at nothing
            if cost is None and self._estimates and usage.total_tokens:
                warn_once(_UNPRICED.format(self.cleaner.identifier(self.model or "unnamed")))
            return Charge(usage, cost, 0, 0.0)
        if not self._estimates or (cost is not None and not usage.partial):
            return Charge(usage, cost)
        guess = Usage(usage.input_tokens, usage.output_tokens)
        if usage.partial:
            guess.input_tokens = usage.input_tokens or content.estimate_tokens(self._prompt_size)
            written = content.estimate_tokens(exchange.output_bytes)
            guess.output_tokens = max(usage.output_tokens or 0, written)
        price = self._listed_price()
        return Charge(usage, cost, guess.total_tokens or 0, price.cost(guess) if price else None)
