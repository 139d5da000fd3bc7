"""What a model call on a socket needs beyond any other."""

from runspan.budget.ticket import Ticket
from runspan.pipeline.ownership import Sighting
from runspan.recording.model_call import ModelCall
from runspan.wire import content
from runspan.wire.sessions import Streamed


class SocketCall(ModelCall):
    """A call that a message has asked for."""

    may_wait = False  # its answer comes through the very socket that would be held up

    def rehearse(self, *, is_counted: bool) -> None:
        """Raise if a limit would refuse this call, which `is_counted` if it has begun already."""
        if self.run is not None:
            Ticket(self.run.ledger, self).rehearse(is_counted=is_counted)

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
