"""OpenAI's Responses format on a WebSocket, whose lanes each answer their requests in order."""

from collections.abc import Mapping
from typing import Any

from runspan import conventions as names
from runspan.usage.tokens import as_dict, as_list, count
from runspan.wire.exchange import Exchange
from runspan.wire.openai_responses import Responses
from runspan.wire.sessions import MAX_PENDING, Calls, Event, Session, Streamed

_FIRST_EVENTS = ("response.created", "response.queued")
_LANE_ERRORS = ("invalid_stream_id", "websocket_stream_limit_reached")


class SocketResponse(Streamed, Responses):
    """One response on a socket."""

    has_begun = False

    def __init__(self, request: Mapping[str, Any]) -> None:
        super().__init__(request)
        self.event_id, self.follows = request.get("event_id"), request.get("previous_response_id")
        self._items: list[object] = []

    def read_chunk(self, chunk: dict[str, Any]) -> None:
        if chunk.get("type") == "response.output_item.done" and len(self._items) < MAX_PENDING:
            self._items.append(chunk.get("item"))
        elif response := as_dict(chunk.get("response")):
            self.error = None  # one that was meant for another event
            # A Live session clears the output of a response that it has delegated.
            response["output"] = response.get("output") or self._items
        super().read_chunk(chunk)


class ResponsesSession(Session):
    """A socket at `/responses`. Its calls are kept under their `stream_id`."""

    def __init__(self, calls: Calls, path: str, query: Mapping[str, str]) -> None:
        super().__init__(calls, path, query)
        self._steered: dict[str, tuple[object, list[object]]] = {}
        """The sender and the input of each steering, by the id of the response that it steers."""

    def sent(self, event: Event) -> None:
        if (kind := event.get("type")) == "response.create":
            event["model"] = model = event.get("model") or self.model
            self.ask(SocketResponse(event), _lane(event))
            self.model = model
        elif kind == "response.inject":
            self.calls.feed(self._next, is_counted=True)
        elif kind == "response.steer":
            sender, given = self.calls.feed(self._next), event.get("input")
            items = [{"role": "user", "content": given}] if isinstance(given, str) else given
            steered = str(event.get("previous_response_id"))
            earlier = self._steered.pop(steered, (None, []))[1]
            self._steered[steered] = sender, [*earlier, *as_list(items)][-MAX_PENDING:]
            if len(self._steered) > MAX_PENDING:
                del self._steered[next(iter(self._steered))]

    def _next(self) -> Exchange:
        return SocketResponse({"model": self.model})

    def received(self, event: Event) -> None:
        kind, lane = event.get("type"), _lane(event)
        if kind in ("error", "response.error"):
            self._read_error(event, lane)
        elif kind == "response.steer.failed":
            self._steered.pop(str(as_dict(event.get("steer")).get("previous_response_id")), None)
        elif isinstance(kind, str) and not kind.startswith(("response.inject", "response.steer")):
            if kind in _FIRST_EVENTS and (response := as_dict(event.get("response"))):
                self._begin(response, lane)
            if (exchange := self.addressed(lane)) is not None:
                exchange.read_chunk(event)
                if exchange.finished:
                    self.end(exchange)

    def _begin(self, response: dict[str, Any], lane: str | None) -> None:
        """Put the call that `response` answers at the head of its lane."""
        waiting = self.under(lane)
        if waiting and waiting[0].has_begun:
            if waiting[0].response_id == response.get("id"):
                return
            self.end(earlier := waiting.pop(0), interrupted=not earlier.is_complete)
        follows = response.get("previous_response_id")
        sender, items = self._steered.pop(str(follows), (None, None))
        if waiting and (items is None or waiting[0].follows == follows):
            waiting[0].has_begun = True
            return
        # The successor of a steered response goes ahead of the requests that are queued.
        request = {"model": response.get("model"), "input": items, "previous_response_id": follows}
        self.notice(SocketResponse(request), lane, sender).has_begun = True
        for exchange in waiting:
            if exchange in self.open:
                self.open[exchange] = self.open.pop(exchange)

    def _read_error(self, event: Event, lane: str | None) -> None:
        error = as_dict(event.get("error")) or event
        calls = self.under(lane)
        if error.get("code") in _LANE_ERRORS and lane is None:
            calls = [each for each, key in self.open.items() if key is not None][-1:]
        if not calls or ("buffer_id" in as_dict(error.get("details")) and calls[0].has_begun):
            return
        exchange = calls[0]
        if exchange.has_begun and error.get("type") == "invalid_request_error":
            # It has passed validation, so the fault is likelier a later event's.
            if len(calls) == 1:
                exchange.fail(error)
                return
            exchange = calls[1]
        exchange.details[names.HTTP_STATUS] = count(event.get("status"))
        self.fail(exchange, error)


def _lane(event: Event) -> str | None:
    return None if (lane := event.get("stream_id")) is None else str(lane)
