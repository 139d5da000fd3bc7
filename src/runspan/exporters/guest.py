"""The span processor that runspan adds to the application's tracer provider."""

import weakref
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from opentelemetry.context import Context, get_value
from opentelemetry.sdk.trace import Span as SdkSpan

from runspan import process
from runspan.exporters.routes import OUR_SPAN
from runspan.guard import contain, warn_once
from runspan.redaction.processor import ALREADY_CLEAN, RedactingSpanProcessor
from runspan.redaction.text import BUILT_IN, Redactor
from runspan.spans import Attributes

_joining = process.fork_safe_lock()


class Listener(Protocol):
    """Is told of the application's spans."""

    def started(self, span: Any) -> None: ...

    def ending(self, span: Any) -> Attributes | None:
        """The attributes that the span should have instead, if any."""


class Guest(RedactingSpanProcessor):
    """Masks every span, once a tracer asks for that. All tracers share one on a provider."""

    listener: Listener | None = None

    def __init__(self) -> None:
        super().__init__()
        self._masking = False
        self._extras: list[Callable[[], Redactor | None]] = []

    def mask_with(self, redactor: Redactor) -> None:
        """Rules outlast their tracer: closing one never uncovers the application's spans."""
        self._masking = True
        if redactor is not BUILT_IN and redactor not in self._redactors():
            with _joining:
                self._extras = [*filter(lambda alive: alive(), self._extras), weakref.ref(redactor)]

    def _redactors(self) -> Iterable[Redactor]:
        extras = [extra for alive in self._extras if (extra := alive())]
        return extras or ((BUILT_IN,) if self._masking else ())

    def on_start(self, span: SdkSpan, parent_context: Context | None = None) -> None:
        process.arm()  # a SIGTERM would lose this span too
        ours: Any = get_value(OUR_SPAN, parent_context) if parent_context else None
        if ours is not None:
            ours.readable = span  # a provider may hand out a wrapper in its place
            setattr(span, ALREADY_CLEAN, (ours.redactor, ours.attributes))
        elif self.listener is not None:
            try:
                self.listener.started(span)
            except Exception as error:
                contain("following another library's span", error)

    def _on_ending(self, span: SdkSpan) -> None:
        attributes = None
        if self.listener is not None and not hasattr(span, ALREADY_CLEAN):
            try:
                attributes = self.listener.ending(span)
            except Exception as error:
                contain("following another library's span", error)
        self.mask(span, attributes)


def guest_on(provider: Any) -> Guest | None:
    """The provider's, which is added at the first call. None if it takes no processor."""
    # Logfire's provider is a proxy, and gets a new one behind it at each `configure()`.
    held = vars(getattr(provider, "provider", provider))
    if "_runspan_guest" not in held:
        with _joining:
            if "_runspan_guest" not in held:
                held["_runspan_guest"] = _add_guest(provider)
    return held["_runspan_guest"]  # type: ignore[no-any-return]


def _add_guest(provider: Any) -> Guest | None:
    try:
        provider.add_span_processor(guest := Guest())
    except Exception:
        warn_once(
            f"{type(provider).__name__} does not let runspan read or change its spans, "
            "so other libraries' are neither masked nor counted"
        )
        return None
    return guest
