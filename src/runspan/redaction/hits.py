"""The ranges of a text that are to be masked, and the cutting of text to length."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from runspan.redaction.looks import MASK

_SURROGATE = re.compile("[\ud800-\udfff]")
_CUT_MARK = re.compile(r"…\(\+(\d{1,18})\)…?")


class Hit(NamedTuple):
    start: int
    end: int
    replacement: str = MASK
    echoes: bool = True
    """The text is a credential, to be masked wherever else it turns up if it is odd enough."""
    is_stated: bool = False
    """It is the value of a secret key in JSON, so even a plain word is a credential."""

    def at(self, start: int, end: int) -> "Hit":
        return self._replace(start=start, end=end)


def masked(text: str, hits: Iterable[Hit], limit: int | None) -> tuple[str, int]:
    """The first `limit` characters with the hits replaced, and how many others were left out."""
    kept = len(text) if limit is None else min(limit, len(text))
    pieces: list[str] = []
    passed = 0
    for start, end, replacement, _, _ in sorted(hits):
        if start >= kept:
            break
        if start >= passed and (start > passed or not pieces):
            pieces += [text[passed:start], replacement]
        passed = max(passed, end)
    return "".join(pieces) + text[passed:kept], max(0, len(text) - max(passed, kept))


def cut(text: str, limit: int | None, *, already_cut: int = 0) -> str:
    """At most `limit` characters that UTF-8 can hold, then how many more there were."""
    if limit is not None and len(text) > limit:
        text, already_cut = text[:limit], already_cut + len(text) - limit
    if not text.isascii():
        text = _SURROGATE.sub("\ufffd", text)
    return f"{text}…(+{already_cut})" if already_cut else text


def with_more_cut(text: str, count: int) -> str:
    """A text that `cut` gave, whose source had lost `count` characters before that."""
    if count and (mark := _CUT_MARK.search(text, max(0, len(text) - 24))):
        text, count = text[: mark.start()], count + int(mark[1])
    return cut(text, None, already_cut=count)


def shortened(value: Any, limit: int) -> Any:
    """A clean value with each text cut at `limit`, counting what an earlier cut left out."""
    if type(value) is list:
        return [shortened(item, limit) for item in value]
    if type(value) is dict:
        return {key: shortened(item, limit) for key, item in value.items()}
    if type(value) is not str or len(value) <= limit or value.startswith("…+"):
        return value
    if not (mark := _CUT_MARK.search(value, max(0, limit - 24))):
        return cut(value, limit)
    return cut(value[: mark.start()], limit, already_cut=int(mark[1]) + len(value) - mark.end())
