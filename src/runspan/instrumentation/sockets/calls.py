"""What a model call on a socket needs beyond any other."""

import time
from dataclasses import replace

from runspan.budget.ledger import Charge, Ledger
from runspan.budget.limits import RunLimits
from runspan.pipeline.ownership import Sighting
from runspan.recording.model_call import ModelCall
from runspan.recording.step import Step
from runspan.usage.tokens import Usage
from runspan.wire import content
from runspan.wire.sessions import Streamed


class _Rehearsal(Ledger):
    """Must pass the limits of the runs above it, and counts toward none of them."""

    is_counted = False

    def _check_clock(self, enforce: bool) -> list[tuple[Ledger, RunLimits]]:
        chain, self._above = super()._check_clock(enforce), ()
        if self.is_counted:
            return [(ledger, replace(limits, max_llm_calls=None)) for ledger, limits in chain]
        return chain


class SocketCall(ModelCall):
    """A call that a message has asked for."""

    keys: tuple[str, ...] = ()
    """Each credential of the handshake."""

    def rehearse(self, *, is_counted: bool) -> None:
        """Raise if a limit would refuse this call, which `is_counted` if it has begun already."""
        if self.run is not None:
            rehearsal = _Rehearsal("", "", None, self.run.ledger)
            rehearsal.is_counted = is_counted
            rehearsal.admit_model_call(self.model, self._listed_price)

    def hold_running_cost(self) -> None:
        """Count what the call has cost so far toward caps, since it may last for hours."""
        if self.run is not None and self._estimates and not self.ended:
            held, so_far = self._held or Charge(Usage(), None), self._charge(self.exchange)
            cost = so_far.cost_usd or so_far.estimated_cost_usd or 0
            self.run.ledger.hold(Charge(Usage(), None, 0, cost - (held.estimated_cost_usd or 0)))
            self._held = held._replace(estimated_cost_usd=cost)

    def record_failure(self, error: BaseException) -> None:
        # It has no HTTP status, and websockets warns whoever looks for one under `code`.
        self.failed_ns = time.time_ns()
        self._remember_key()
        Step.record_failure(self, error)

    def _remember_key(self) -> None:
        for key in self.keys:
            self.api_key = key
            super()._remember_key()

    def conclude(self, error: BaseException | None, interrupted: bool) -> None:
        exchange, pipeline = self.exchange, self.pipeline
        captures = self.records and pipeline is not None and pipeline.capture_content
        if captures and isinstance(exchange, Streamed) and exchange.heard:
            prompt = exchange.prompt_as_heard()
            self.attributes |= content.prompt_attributes(prompt, self.cleaner, self.known_secrets)
        super().conclude(error, interrupted)


class UnaskedCall(SocketCall):
    """A call that the server has started. It counts, but no limit can refuse it."""

    def admit(self, sighting: Sighting, *, enforce: bool) -> bool:
        return super().admit(sighting, enforce=False)
