"""A response that is made in the background, and the requests that ask how it is doing."""

from collections.abc import Callable
from typing import Any

from runspan import conventions as names
from runspan.wire.exchange import Prompt
from runspan.wire.openai_responses import Responses


class BackgroundResponse(Responses):
    """A call of `/responses` with `background`. Its reply may hold no answer yet."""

    skimming = Responses.skimming
    status: object = None
    is_background = True
    on_id: Callable[[object], None] | None = None
    """Called once, as soon as the response has an id."""

    @property
    def is_pending(self) -> bool:
        return self.status in ("queued", "in_progress")

    def read_envelope(self, body: dict[str, Any]) -> None:
        self.status = body.get("status") or self.status
        self.is_background |= body.get("background") is True
        super().read_envelope(body | {"usage": None} if self.is_pending else body)
        if self.response_id and (on_id := self.on_id) is not None:
            self.on_id = None
            on_id(self.response_id)


class FetchedResponse(BackgroundResponse):
    """A response that is fetched or cancelled by its id. It need not be a background one."""

    operation = names.FETCH_RESPONSE
    skimming = Responses.skimming
    is_background = False

    def settings(self) -> dict[str, object]:
        return {}

    def prompt(self) -> Prompt:
        return Prompt([])
