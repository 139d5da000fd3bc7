"""Lets OpenTelemetry's own API write to a step that is exported with no tracer provider."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import orjson
from opentelemetry.trace import NonRecordingSpan, SpanContext, Status, StatusCode

from runspan.redaction.values import Cleaner
from runspan.spans import Attributes

if TYPE_CHECKING:
    from runspan.recording.step import Step

_MAX_ATTRIBUTES = 128


class CurrentSpan(NonRecordingSpan):
    """What `trace.get_current_span()` returns inside such a step."""

    def __init__(self, step: Step, context: SpanContext) -> None:
        super().__init__(context)
        self._step = step

    def is_recording(self) -> bool:
        return not self._step.ended

    def set_attribute(self, key: str, value: Any) -> None:
        self.set_attributes({key: value})

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        if self.is_recording() and len(self._step.attributes) < _MAX_ATTRIBUTES:
            self._step.attributes |= self._clean(attributes)

    def add_event(self, name: str, attributes: Any = None, timestamp: int | None = None) -> None:
        if self.is_recording():
            self._step.add_event(self._cleaner.name(name), self._clean(attributes), timestamp or 0)

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        if isinstance(status, Status):
            description, status = status.description, status.status_code
        if self.is_recording() and status is StatusCode.ERROR:
            self._step.error = self._cleaned(str(description or ""))

    def record_exception(self, exception: BaseException, *_: Any, **__: Any) -> None:
        if self.is_recording():
            self._step.note_exception(exception)

    def update_name(self, name: str) -> None:
        self._step.name = self._cleaner.name(name)

    @property
    def _cleaner(self) -> Cleaner:
        return self._step.cleaner

    def _cleaned(self, value: object) -> Any:
        return self._cleaner.value(value, known=self._step.known_secrets)

    def _clean(self, attributes: Mapping[str, Any] | None) -> Attributes:
        cleaned = self._cleaned(dict(attributes or {}))
        return {key: as_attribute(value) for key, value in cleaned.items() if value is not None}


def as_attribute(value: Any) -> Any:
    """A clean value in a form that every SDK version keeps."""
    if type(value) is list and len({type(item) for item in value}) == 1:
        if type(value[0]) in (str, bool, int, float):
            return tuple(value)
    return orjson.dumps(value).decode() if type(value) in (list, dict) else value
