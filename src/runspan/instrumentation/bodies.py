"""The body of a web response that is made only as it is sent."""

import inspect
from typing import Any

from runspan.instrumentation import streams
from runspan.recording.step import Step

# Where each framework's response keeps it.
_BODIES = {"starlette": "body_iterator", "werkzeug": "response", "django": "streaming_content"}


def follow(result: Any, step: Step) -> Any:
    """`result`, with any such body made a part of `step`. Flask also takes one bare, or first."""
    if _is_generator(result):
        return streams.follow(result, step)
    if type(result) is tuple and result and _is_generator(result[0]):
        return streams.follow(result[0], step), *result[1:]
    response = result[0] if type(result) is tuple and result else result
    packages = [kind.__module__.partition(".")[0] for kind in type(response).__mro__]
    if name := next(filter(None, map(_BODIES.get, packages)), None):
        body = getattr(response, name, None)
        # Django gives a `map` of the body, and hands a file to the server as it is.
        is_mapped = type(body) is map and getattr(response, "file_to_stream", None) is None
        if is_mapped or _is_generator(body):
            setattr(response, name, streams.follow(body, step))
    return result


def _is_generator(value: object) -> bool:
    return inspect.isgenerator(value) or inspect.isasyncgen(value)
