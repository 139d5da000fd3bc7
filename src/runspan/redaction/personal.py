"""Finds payment numbers by their check digits, and personal data, which gets a keyed token."""

import hmac
import os
import re
import secrets
import string
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from runspan.guard import warn_once
from runspan.redaction.hits import Hit
from runspan.redaction.looks import MASK
from runspan.redaction.tokens import is_named_as_id

KEY_VARIABLE = "RUNSPAN_PERSONAL_KEY"
_SHORTEST_KEY = 16

_DIGITS_AS_ZEROS = bytes.maketrans(string.digits.encode(), b"0" * 10)
_CARD = re.compile(
    r"[2-6](?<![\w.+/-].)\d{3}(?:\d{9,15}+|([ .-])(?:\d{6}\1\d{4,5}|\d{4}\1\d{4}\1\d{4}))"
    r"(?![\w-]|\.\d)",
    re.ASCII,
)
_ISSUED = re.compile(
    r"(?:4\d|5[1-5]|2[2-7]|35|6[0245])\d{14}|3[47]\d{13}|3[0689]\d{12}|62\d{17}", re.ASCII
)
_IBAN = re.compile(r"\b[A-Za-z]{2}\d\d(?: ?[A-Z0-9]){11,30}", re.ASCII)
_IBAN_LENGTHS = {
    country: length
    for length, countries in {
        15: "NO", 16: "BE", 18: "DK FI FO GL NL", 19: "MK SI", 20: "AT BA EE KZ LT LU XK",
        21: "CH HR LI LV", 22: "BG BH CR DE GB GE IE ME RS VA", 23: "AE GI IL IQ",
        24: "AD CZ ES MD PK RO SA SE SK TN VG", 25: "PT", 26: "IS TR", 27: "FR GR IT MC MR SM",
        28: "AL AZ BY CY DO GT HU LB PL SV", 29: "BR EG PS QA UA", 30: "JO KW MU", 31: "MT",
    }.items()
    for country in countries.split()
}  # fmt: skip
_PERSONAL = re.compile(
    r"""(?<![\w.+%-])(?:
      (?P<email>[\w.+%-]{1,64}+(?:@|%40)(?:[\w-]{1,63}+\.){1,8}(?!(?:png|jpe?g|svg)\b)[^\W\d_]{2,24}+)
    | (?P<id>(?!000|666)\d{3}-\d\d-\d{4}                                        # United States
        | [A-CEGHJ-PR-TW-Z]{2}\ ?\d\d\ ?\d\d\ ?\d\d\ ?[A-D]                     # United Kingdom
        | \d{3}\.\d{3}\.\d{3}-\d\d | [XYZ\d]\d{7}-?[A-HJ-NP-TV-Z]               # Brazil, Spain
        | [A-Z]{6}\d\d[A-EHLMPRST]\d\d[A-Z]\d{3}[A-Z]                           # Italy
        | [1-8]\d{5}(?:19|20)\d\d[01]\d[0-3]\d{4}[\dX]                     # China
        | \d\d[01]\d[0-3]\d-[1-4]\d{6}                                          # South Korea
        | (?<!\d\ )[2-9]\d{3}\ \d{4}\ \d{4}(?!\ \d) | [A-Z]{3}[PCHF][A-Z]\d{4}[A-Z])   # India
    | (?P<phone>\+[1-9](?:[ .()-]{0,2}+\d){7,14}+
        | (?:1[ -])?(?:\([2-9]\d\d\)\ ?|[2-9]\d\d[.-])\d{3}[.-]\d{4}
        | (?<!\d\ )\(?0[1-9]\d{0,3}+\)?(?:[ -]?\d){7,9}+(?<![-]\d{4}\ \d\d))
    )(?![\w-]|[.:]\d)""",
    re.VERBOSE,
)
# Chinese, Japanese and Korean put no space around an address or a number.
_UNSPACED = re.compile(r"[\u2e80-\ud7ff](?:(?=[A-Za-z0-9+(])|(?<=[A-Za-z0-9].))")
_KINDS = {
    "phone": "phone|telephone|mobile|tel|fax|msisdn",
    "id": "ssn|nino|dni|cpf|aadhaar|passport|(?:national|tax)[ _-]?id|social[ _-]?security",
}
_LABEL = "|".join(f"(?P<{kind}>{words})" for kind, words in _KINDS.items())
_LABEL = rf"(?i:(?:{_LABEL})(?:[ _-]?(?:number|no))?)"
_NAME = re.compile(rf"(?:^|[_. -]|(?<=[a-z])(?=[A-Z])){_LABEL}\Z")
_VALUE = re.compile(r"[A-Z]{0,2}+[+(]?\d(?:[ .()-]{0,2}+\d){5,17}+[A-Z]?")
_LABELLED = re.compile(
    rf"""(?<![A-Za-z]){_LABEL}(?: is)?[\\"' :=#.]{{1,6}}+(?P<value>{_VALUE.pattern})"""
)


def is_card(digits: str) -> bool:
    if not _ISSUED.fullmatch(digits):
        return False
    doubled = sum(sum(divmod(2 * int(digit), 10)) for digit in digits[-2::-2])
    return (doubled + sum(map(int, digits[::-2]))) % 10 == 0


def payment_numbers(text: str) -> Iterator[Hit]:
    for match in _CARD.finditer(text):
        start = match.start()
        if is_card(match[0].replace(match[1] or " ", "")) and not is_named_as_id(text, start):
            # In JSON, a masked number becomes a string so that the text still parses.
            is_number = text.endswith(('":', '": '), 0, start)
            yield Hit(start, match.end(), f'"{MASK}"' if is_number else MASK, echoes=False)
    position = 0
    while found := _IBAN.search(text, position):
        position = found.start() + 4
        length = _IBAN_LENGTHS.get(found[0][:2].upper(), 99)
        if len(compact := found[0].replace(" ", "")[:length]) == length:
            number = "".join(str(int(each, 36)) for each in compact[4:] + compact[:4])
            if int(number) % 97 == 1:
                last = [at for at, each in enumerate(found[0]) if each != " "][length - 1]
                yield Hit(found.start(), found.start() + last + 1, echoes=False)


def may_hold_payment_number(text: str) -> bool:
    return b"0000000000" in text.encode().translate(_DIGITS_AS_ZEROS, b" -")


def personal_data(text: str, key: bytes) -> Iterator[Hit]:
    text = text if text.isascii() else _UNSPACED.sub(" ", text)
    for match in _PERSONAL.finditer(text):
        # The password of a URL ends in "@host" too.
        if not (
            match["email"]
            and "://" in text[max(0, match.start() - 64) : match.start()].rpartition(" ")[2]
            and text[match.start() - 1] == ":"
        ):
            yield Hit(*match.span(), token_for(str(match.lastgroup), match[0], key), echoes=False)
    for match in _LABELLED.finditer(text):
        token = token_for("phone" if match["phone"] else "id", match["value"], key)
        yield Hit(*match.span("value"), token, echoes=False)


def token_under(name: str, value: object, key: bytes) -> str | None:
    """The token for a number that only its name shows to be personal."""
    if type(value) is str or (type(value) is int and 0 < value < 10**18):
        if (found := _NAME.search(name[-64:])) and _VALUE.fullmatch(str(value)):
            return token_for("phone" if found["phone"] else "id", str(value), key)
    return None


def token_for(kind: str, value: str, key: bytes) -> str:
    """The same for each way of spacing a number, and for an address in any case."""
    plain = value.replace("%40", "@") if kind == "email" else "".join(filter(str.isalnum, value))
    digest = hmac.digest(key, f"{kind}:{plain.lower()}".encode(errors="replace"), "sha256")
    return f"<{kind}:{digest[:6].hex()}>"


def token_key() -> bytes:
    """The environment's, else a random one that is kept for this user of this machine."""
    if given := os.environ.get(KEY_VARIABLE):
        if len(given) < _SHORTEST_KEY:
            raise ValueError(f"{KEY_VARIABLE} must have {_SHORTEST_KEY} characters or more")
        return os.fsencode(given)
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return _stored_key(Path(state, "runspan", "personal.key"))


@lru_cache(maxsize=8)
def _stored_key(path: Path) -> bytes:
    fresh = secrets.token_hex(32).encode()
    with suppress(OSError):
        if path.is_absolute() and not path.exists():
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft:
                draft.write(fresh)
                os.link(draft.name, path)  # of processes that start together, one wins
    with suppress(OSError):
        if len(stored := path.read_bytes().strip()) >= _SHORTEST_KEY:
            return stored
    warn_once(
        f"no key can be kept in {path}, so personal tokens change at each start: set {KEY_VARIABLE}"
    )
    return fresh
