"""Masks the secrets in a piece of text, and cuts it to length."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from urllib.parse import unquote_plus

from runspan.redaction import keys, labelled, tokens
from runspan.redaction.keys import Label
from runspan.redaction.labelled import Hit

# How far past the cut we read, to recognise a secret that starts before it.
_LOOKAHEAD = 128
_LOOKAHEAD_FOR_EXTRA_PATTERNS = 4096
_SHORTEST_SECRET_TEXT = 6
_URL_COMPONENT = re.compile(r"[\w%+.~*/-]{12,}+(?:@\Z)?")
_MAX_REMEMBERED = 16_384
_OPTION = re.compile(r"--[\w-]{1,64}")
_ESCAPED_QUOTE = re.compile("&(?:quot|apos|#34|#39|#x2[27]);")
_PERCENT_ESCAPE = re.compile("%[0-9A-Fa-f]{2}")
_SURROGATE = re.compile("[\ud800-\udfff]")


class Redactor:
    """The built-in rules plus a user's own. Get one from `redactor_for`."""

    def __init__(
        self, extra_keys: Sequence[str], extra_patterns: Sequence[re.Pattern[str]]
    ) -> None:
        self._extra_keys = extra_keys
        self._extra_names = [re.compile(re.escape(key), re.IGNORECASE) for key in extra_keys]
        self._extra_patterns = extra_patterns
        # An agent sends its whole history again on every call. Hashes keep none of the text.
        self._found_clean: set[int] = set()
        self.lookahead = _LOOKAHEAD_FOR_EXTRA_PATTERNS if extra_patterns else _LOOKAHEAD

    def label_of(self, name: str) -> Label:
        if self._extra_keys:
            lowered = name.lower()
            if not lowered.endswith("_tokens") and any(key in lowered for key in self._extra_keys):
                return Label.SECRET
        return keys.label_of(name[-128:])

    def hides(self, name: str, value: object) -> bool:
        """Whether `value` is a secret just because it is stored under `name`."""
        label = self.label_of(name)
        if label is Label.SECRET:
            empty = value is None or isinstance(value, bool)
            return not empty and not keys.is_working_directory(name, value)
        return label is Label.SUSPECT and isinstance(value, str) and keys.looks_generated(value)

    def hides_argument(self, before: object, value: object) -> bool:
        """Whether `value` follows a secret option in a command's list of arguments."""
        if type(before) is not str or not before.startswith("--") or not _OPTION.fullmatch(before):
            return False
        return type(value) is str and not value.startswith("--") and self.hides(before, value)

    def mask(
        self,
        text: str,
        limit: int | None = None,
        *,
        unlabelled: bool = False,
        known: Iterable[str] = (),
    ) -> str:
        """Mask `text`, reading little more than the `limit` characters that are kept.

        `unlabelled` also masks long random tokens; `known` are secrets that were seen elsewhere.
        """
        window = text
        if limit is not None and len(text) > limit + self.lookahead:
            # The "@" completes a URL whose password runs past the window.
            window = text[: limit + self.lookahead] + "@"
        hits = []
        if (fingerprint := hash(window) + unlabelled) not in self._found_clean:
            if not (hits := self._find(window, unlabelled)):
                if len(self._found_clean) >= _MAX_REMEMBERED:
                    self._found_clean.clear()
                self._found_clean.add(fingerprint)
        for secret in known:
            if (head := secret[:_LOOKAHEAD]) in window:
                hits += [Hit(at, at + len(secret)) for at in _positions(window, head)]
        if not hits:
            fits = limit is None or len(text) <= limit
            return text if fits and text.isascii() else cut(text, limit)
        kept = len(text) if limit is None else min(limit, len(text))
        pieces: list[str] = []
        passed = 0
        for start, end, replacement in sorted(hits):
            if start >= kept:
                break
            if start >= passed and (start > passed or not pieces):
                pieces += [text[passed:start], replacement]
            passed = max(passed, end)
        masked = "".join(pieces) + text[passed:kept]
        return cut(masked, limit, already_cut=max(0, len(text) - max(passed, kept)))

    def _find(self, text: str, unlabelled: bool, decodings: int = 2) -> list[Hit]:
        hits: list[Hit] = []
        for pattern in self._extra_patterns:
            hits += [Hit(*match.span()) for match in pattern.finditer(text) if match[0]]
        for name in self._extra_names:
            starts = [match.start() for match in name.finditer(text)]
            hits += labelled.after_labels(text, starts, self.label_of)
        if len(text) < _SHORTEST_SECRET_TEXT:
            return hits
        # One "?" for each other character keeps every offset, which lower() alone may not.
        plain = text if text.isascii() else text.encode("ascii", "replace").decode()
        lowered = plain.lower()
        if len(plain) >= tokens.SHORTEST_KEY:
            hits += tokens.by_shape(plain, unlabelled=unlabelled)
        if "sk-" in plain:
            hits += tokens.sk_keys(plain)
        for needle in keys.NEEDLES if labelled.may_hold_label(plain) else ():
            if needle in lowered and (starts := labelled.label_positions(lowered, needle)):
                hits += labelled.after_labels(text, starts, self.label_of)
        for needle, pattern, accepts in labelled.rules_for(plain):
            if needle in lowered:
                for match in pattern.finditer(text):
                    if accepts(match[match.lastindex or 0]):
                        hits.append(Hit(*match.span(match.lastindex or 0)))
        if "%" in plain and decodings and _PERCENT_ESCAPE.search(plain):
            for word in _URL_COMPONENT.finditer(plain):
                if "%" in word[0] and (decoded := unquote_plus(word[0])) != word[0]:
                    if self._find(decoded, False, decodings - 1):
                        hits.append(Hit(*word.span()))
        if "&" in plain and decodings and _ESCAPED_QUOTE.search(plain):
            # Backslashes keep every offset, and read as the escapes of nested JSON.
            quoted = _ESCAPED_QUOTE.sub(lambda entity: '"'.rjust(len(entity[0]), "\\"), text)
            hits += [Hit(start, end) for start, end, _ in self._find(quoted, False, 0)]
        return hits


def cut(text: str, limit: int | None, *, already_cut: int = 0) -> str:
    """At most `limit` characters that UTF-8 can hold, then how many more there were."""
    if limit is not None and len(text) > limit:
        text, already_cut = text[:limit], already_cut + len(text) - limit
    if not text.isascii():
        text = _SURROGATE.sub("\ufffd", text)
    return f"{text}…(+{already_cut})" if already_cut else text


def _positions(text: str, needle: str) -> Iterator[int]:
    position = text.find(needle)
    while position >= 0:
        yield position
        position = text.find(needle, position + len(needle))


def redactor_for(
    extra_secret_keys: Iterable[str] = (),
    extra_secret_patterns: Iterable[str | re.Pattern[str]] = (),
) -> Redactor:
    """Equal rules give the same object, by which the span processor knows what is already clean."""
    if isinstance(extra_secret_keys, str) or isinstance(extra_secret_patterns, str):
        raise TypeError("extra_secret_keys and extra_secret_patterns take a list, not one string")
    extra_keys = tuple(extra_secret_keys)
    for key in extra_keys:
        if not isinstance(key, str) or not key.strip():
            raise ValueError(f"extra_secret_keys holds {key!r}: each entry must be non-blank text")
    patterns = tuple(_compile(index, entry) for index, entry in enumerate(extra_secret_patterns))
    if not extra_keys and not patterns:
        return BUILT_IN
    return _shared_redactor(tuple(key.strip().lower() for key in extra_keys), patterns)


def _compile(index: int, source: str | re.Pattern[str]) -> re.Pattern[str]:
    # The message leaves the pattern out, since it may be a literal secret.
    try:
        pattern = re.compile(source)
        matches_nothing = pattern.match("")
    except (re.error, TypeError) as error:
        raise ValueError(f"extra_secret_patterns[{index}] is not a valid regex: {error}") from None
    if matches_nothing:
        raise ValueError(f"extra_secret_patterns[{index}] matches the empty string")
    return pattern


_shared_redactor = lru_cache(maxsize=64)(Redactor)
BUILT_IN = Redactor((), ())
