"""Masks the secrets in a piece of text, and cuts it to length."""

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from contextvars import ContextVar
from functools import lru_cache
from inspect import iscoroutinefunction
from itertools import accumulate, count
from urllib.parse import unquote_plus

from runspan.guard import warn_once
from runspan.redaction import finding, keys, labelled, personal
from runspan.redaction.commands import in_commands
from runspan.redaction.echoes import SHORTEST_IN_ENVIRONMENT, echoes_in, environment, learn
from runspan.redaction.hits import Hit, masked
from runspan.redaction.hits import cut as cut
from runspan.redaction.keys import Label
from runspan.redaction.looks import MASK, looks_like_password

# How far past the cut we read, to recognise a secret that starts before it.
_LOOKAHEAD = 128
_LOOKAHEAD_FOR_EXTRA_PATTERNS = 4096
_URL_COMPONENT = re.compile(r"[\w%+.~*/-]{12,}+(?:@\Z)?")
_MAX_REMEMBERED = 16_384
_MAX_ARGUMENTS = 256
_OPTION = re.compile(r"--[\w-]{1,64}")
_ESCAPED_QUOTE = re.compile("&(?:quot|apos|#34|#39|#x2[27]);")
_PERCENT_ESCAPE = re.compile("%[0-9A-Fa-f]{2}")
_redactors_made = count()
_in_users_mask = ContextVar("in_users_mask", default=False)

WITHHELD = "<withheld>"


class Redactor:
    """The built-in rules plus a user's own. Get one from `redactor_for`."""

    def __init__(
        self,
        extra_keys: Sequence[str],
        extra_patterns: Sequence[re.Pattern[str]],
        personal_key: bytes | None = None,
        users_mask: Callable[[str], str] | None = None,
    ) -> None:
        self._extra_keys = extra_keys
        self._extra_names = [re.compile(re.escape(key), re.IGNORECASE) for key in extra_keys]
        self._extra_patterns = extra_patterns
        self.personal_key, self.users_mask = personal_key, users_mask
        # An agent sends its whole history again on every call. Hashes keep none of the text.
        self._found_clean, self._salt = environment.found_clean, 4 * next(_redactors_made)
        is_built_in = not (extra_keys or extra_patterns or users_mask or personal_key)
        self.shortest_masked = finding.SHORTEST_SECRET_TEXT if is_built_in else 0
        self.lookahead = _LOOKAHEAD_FOR_EXTRA_PATTERNS if extra_patterns else _LOOKAHEAD

    def _is_extra(self, name: str) -> bool:
        lowered = name.lower()
        return not lowered.endswith("_tokens") and any(key in lowered for key in self._extra_keys)

    def label_of(self, name: str) -> Label:
        if self._extra_keys and self._is_extra(name):
            return Label.SECRET
        return keys.label_of(name[-128:])

    def hides(self, name: str, value: object, only_sure: bool = False) -> bool:
        """Whether `value` is a secret just because it is stored under `name`."""
        label = self.label_of(name)
        if not isinstance(value, str):
            return label is Label.SECRET and value is not None and not isinstance(value, bool)
        if only_sure and label is not Label.PLAIN and not self._is_extra(name):
            return keys.is_surely_secret(label, name[-128:], value)
        return keys.is_secret(label, name[-128:], value)

    def hides_argument(self, before: str, value: object, only_sure: bool = False) -> bool:
        """Whether `value` follows a secret option or name in a list."""
        if type(value) is not str or len(before) > 66 or value.startswith("--"):
            return False
        if (label := self.label_of(before)) is Label.PLAIN:
            return False
        if _OPTION.fullmatch(before):
            return self.hides(before, value, only_sure)
        is_label = label is Label.SECRET and keys.is_name(before)
        return is_label and not only_sure and looks_like_password(value)

    def mask_command(self, words: Sequence[object], known: set[str] | None = None) -> list[object]:
        """A list of arguments, less the secrets that its program takes by short options."""
        texts = [word if type(word) is str else "" for word in words[:_MAX_ARGUMENTS]]
        heads = [text[:4096].replace("'", "_").replace('"', "_") for text in texts]
        hits = list(in_commands("', '".join(heads)))
        cleaned = list(words)
        for index, inside in _hits_by_piece(heads, 4, hits).items():
            cleaned[index] = texts[index][: inside[0].start] + MASK
            if known is not None:
                learn(known, texts[index], inside)
        return cleaned

    def mask_across(self, pieces: list[str], known: set[str]) -> list[str]:
        """The chunks or lines of one text, less the secrets that show once they are together."""
        whole = "".join(pieces)
        learn(known, whole, hits := self._find(whole, False, False))
        chunks = _hits_by_piece(pieces, 0, [*hits, *echoes_in(whole, tuple(known))])
        lines = _hits_by_piece(pieces, 1, self._find("\n".join(pieces), False, False))
        return [
            masked(piece, chunks.get(index, []) + lines.get(index, []), None)[0]
            for index, piece in enumerate(pieces)
        ]

    def mask(
        self,
        text: str,
        limit: int | None = None,
        *,
        unlabelled: bool = False,
        only_sure: bool = False,
        known: Collection[str] | None = None,
        is_prose: bool = False,
    ) -> str:
        """Mask `text`, reading little more than the `limit` characters that are kept.

        `unlabelled` also masks long random tokens, and `only_sure` nothing but credentials.
        `known` are secrets that were seen elsewhere; if it is a set, those in `text` join it.
        Text that `is_prose`, and no name or id, goes to the user's function too.
        """
        window = text
        if limit is not None and len(text) > limit + self.lookahead:
            # The "@" completes a URL whose password runs past the window.
            window = text[: limit + self.lookahead] + "@"
        hits = []
        fingerprint = hash(window) + self._salt + (-1 if only_sure else unlabelled)
        if fingerprint not in self._found_clean:
            if not (hits := self._find(window, unlabelled, only_sure)):
                if len(self._found_clean) >= _MAX_REMEMBERED:
                    self._found_clean.clear()
                self._found_clean.add(fingerprint)
            elif unlabelled:
                known = known if type(known) is set else set(known or ())
                learn(known, window, hits)
        if known:
            hits += echoes_in(window, tuple(known))
        if self.users_mask is not None and is_prose:
            kept, left_out = masked(text, hits, limit and limit + _LOOKAHEAD)
            return cut(_call(self.users_mask, kept), limit, already_cut=left_out)
        if not hits:
            fits = limit is None or len(text) <= limit
            return text if fits and text.isascii() else cut(text, limit)
        kept, left_out = masked(text, hits, limit)
        return cut(kept, limit, already_cut=left_out)

    def _find(self, text: str, unlabelled: bool, only_sure: bool, decodings: int = 2) -> list[Hit]:
        hits = finding.built_in(text, self.label_of, unlabelled, only_sure)
        for pattern in self._extra_patterns:
            hits += [
                Hit(*match.span(), echoes=False) for match in pattern.finditer(text) if match[0]
            ]
        for name in self._extra_names:
            starts = [match.start() for match in name.finditer(text)]
            hits += labelled.after_labels(text, starts, self.label_of)
        if self.personal_key is not None:
            hits += personal.personal_data(text, self.personal_key)
        if environment.secrets and len(text) >= SHORTEST_IN_ENVIRONMENT:
            hits += echoes_in(text, environment.secrets)
        if "%" in text and decodings and _PERCENT_ESCAPE.search(text):
            for word in _URL_COMPONENT.finditer(text):
                if "%" in word[0] and (decoded := unquote_plus(word[0])) != word[0]:
                    if inner := self._find(decoded, False, only_sure, decodings - 1):
                        is_whole = inner[0][:2] == (0, len(decoded))
                        is_token = is_whole and inner[0].replacement != MASK
                        hits.append(inner[0].at(*word.span()) if is_token else Hit(*word.span()))
        if "&" in text and decodings and _ESCAPED_QUOTE.search(text):
            # Backslashes keep every offset, and read as the escapes of nested JSON.
            quoted = _ESCAPED_QUOTE.sub(lambda entity: '"'.rjust(len(entity[0]), "\\"), text)
            hits += [Hit(*hit[:2]) for hit in self._find(quoted, False, only_sure, 0)]
        return hits


def _hits_by_piece(pieces: list[str], joint: int, hits: list[Hit]) -> dict[int, list[Hit]]:
    """`hits` lie in the text that `pieces` make with `joint` characters between them."""
    starts = [0, *accumulate(len(piece) + joint for piece in pieces)]
    by_piece: dict[int, list[Hit]] = {}
    for hit in hits:
        for index in range(bisect_right(starts, hit.start) - 1, len(pieces)):
            if (offset := starts[index]) >= hit.end:
                break
            inside = hit._replace(start=max(0, hit.start - offset), end=hit.end - offset)
            by_piece.setdefault(index, []).append(inside)
    return by_piece


def _call(users_mask: Callable[[str], str], text: str) -> str:
    """What the user's function makes of `text`. Text that it could not check is left out."""
    if _in_users_mask.get():  # the function is traced, or calls a model
        return WITHHELD
    token = _in_users_mask.set(True)
    try:
        return str.__str__(users_mask(text))
    except Exception as error:
        # Its message may quote the text.
        warn_once(f"mask= failed with {type(error).__name__}, so a text was withheld")
        return WITHHELD
    finally:
        _in_users_mask.reset(token)


def redactor_for(
    extra_secret_keys: Iterable[str] = (),
    extra_secret_patterns: Iterable[str | re.Pattern[str]] = (),
    redact_personal: bool = False,
    mask: Callable[[str], str] | None = None,
) -> Redactor:
    """Equal rules give the same object, by which the span processor knows what is already clean."""
    if isinstance(extra_secret_keys, str) or isinstance(extra_secret_patterns, str):
        raise TypeError("extra_secret_keys and extra_secret_patterns take a list, not one string")
    extra_keys = tuple(extra_secret_keys)
    for key in extra_keys:
        if not isinstance(key, str) or not key.strip():
            raise ValueError(f"extra_secret_keys holds {key!r}: each entry must be non-blank text")
    patterns = tuple(_compile(index, entry) for index, entry in enumerate(extra_secret_patterns))
    if mask is not None and (not callable(mask) or iscoroutinefunction(mask)):
        raise TypeError("mask takes a plain function from text to text")
    environment.read()
    if not extra_keys and not patterns and not redact_personal and mask is None:
        return BUILT_IN
    build = _shared_redactor if isinstance(mask, Hashable) else Redactor
    personal_key = personal.token_key() if redact_personal else None
    return build(tuple(key.strip().lower() for key in extra_keys), patterns, personal_key, mask)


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
