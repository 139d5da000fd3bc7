"""The secrets that a request carries, so that they are masked if an error quotes them."""

import re
from collections.abc import Iterator

_NAME = re.compile("authorization|key|token|secret|sec-websocket-protocol", re.IGNORECASE)
_SHORTEST = 12  # local servers take placeholders such as "ollama", which are no secret


def credentials_in(given: object) -> Iterator[str]:
    """`given` is a key, some headers or query parameters by name, or a tuple of such."""
    if isinstance(given, bytes):
        given = given.decode(errors="replace")
    if isinstance(given, str):
        words = given.replace(",", " ").replace("openai-insecure-api-key.", "").split()
        yield from (word for word in words if len(word) >= _SHORTEST)
    elif isinstance(given, tuple):
        for each in given:
            yield from credentials_in(each)
    elif hasattr(given, "items"):
        for name, value in given.items():
            yield from credentials_in(value) if _NAME.search(str(name)) else ()
