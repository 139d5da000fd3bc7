"""The first items of a generator tool, which are cleaned together since a secret may span them."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from runspan.redaction.hits import with_more_cut
from runspan.redaction.looks import MASK
from runspan.redaction.records import is_table
from runspan.redaction.values import Cleaner

_KEPT, _READ_PAST_THE_CUT = 20, 4096
_ALREADY_CUT = Cleaner(max_len=2**24)
_UNMASKED = Cleaner(None, _READ_PAST_THE_CUT)
_TEXT_FIELDS = {"chunk", "content", "data", "delta", "line", "output", "stderr", "stdout", "text"}

Path = tuple[str | int, ...]


class _Chunk(NamedTuple):
    """The start of a text, not yet cleaned, and the place of its clean copy."""

    text: str
    left_out: int
    holder: Any
    key: str | int


class Yields:
    def __init__(self, cleaner: Cleaner, clean: Callable[[object], Any], known: set[str]) -> None:
        self._cleaner, self._clean, self._known = cleaner, clean, known
        self._items: list[Any] = []
        self._chunks: dict[Path, list[_Chunk]] = {}
        """By the field that they were in; () for items that are text."""
        self._unkept, self._text_after = 0, ""

    def add(self, item: object) -> None:
        if len(items := self._items) == _KEPT:
            self._unkept += 1
            if type(item) is str and len(self._text_after) < _READ_PAST_THE_CUT:
                self._text_after += item[:_READ_PAST_THE_CUT]
        elif type(item) is str:
            room = self._cleaner.content_len + _READ_PAST_THE_CUT
            chunk = _Chunk(item[:room], max(0, len(item) - room), items, len(items))
            self._chunks.setdefault((), []).append(chunk)
            items.append(None)
        else:
            items.append(clean := self._clean(item))
            for path, chunk in _chunks_in(_UNMASKED.value(item, items=50), clean, ()):
                self._chunks.setdefault(path, []).append(chunk)

    def cleaned(self) -> list[Any]:
        items, redactor = self._items, self._cleaner.redactor
        for path, chunks in self._chunks.items():
            texts = [chunk.text for chunk in chunks]
            if redactor is not None:
                texts = redactor.mask_across([*texts, self._text_after], self._known)
            for chunk, text in zip(chunks, texts, strict=False):
                if not path or text != chunk.text:
                    chunk.holder[chunk.key] = with_more_cut(self._clean(text), chunk.left_out)
        if redactor is not None and () not in self._chunks and is_table(items):
            items = _ALREADY_CUT.value(items, items=2**16)  # an earlier row may name a secret
        return [*items, f"…+{self._unkept} more"] if self._unkept else items


def _chunks_in(plain: Any, clean: Any, path: Path) -> Iterator[tuple[Path, _Chunk]]:
    """The streamed texts of an item, such as `delta.content`, that are not masked whole."""
    if type(plain) is list and type(clean) is list:
        for index, pair in enumerate(zip(plain, clean, strict=False)):
            yield from _chunks_in(*pair, (*path, index))
    elif type(plain) is dict and type(clean) is dict:
        for key in plain.keys() & clean.keys():
            if key in _TEXT_FIELDS and type(plain[key]) is str and clean[key] != MASK:
                yield (*path, key), _Chunk(plain[key], 0, clean, key)
            else:
                yield from _chunks_in(plain[key], clean[key], (*path, key))
