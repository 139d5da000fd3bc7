"""Finds secrets that a fixed syntax gives away: `Bearer …`, `user:…@host`, a PEM block.

Every pattern here starts at a literal, and never rereads what it has passed, so time is linear.
"""

import re
from base64 import b64decode
from collections.abc import Callable
from typing import NamedTuple

from runspan.redaction.hits import Hit
from runspan.redaction.looks import is_placeholder, looks_like_password


def _not_a_word(value: str) -> bool:
    word = value.rstrip(".:=")
    return len(word) > 20 or not (
        word.replace("-", "").replace("_", "").isalpha() and word[1:].islower()
    )


def _is_basic_credential(value: str) -> bool:
    if len(value) % 4 or not _not_a_word(value) or value.isupper() or "/" in value[:12]:
        return False
    return len(value) > 16 or b":" in b64decode(value + "==")


def _is_no_prompt(argument: str) -> bool:
    return not argument.endswith((" ", ":"))


class Rule(NamedTuple):
    needle: str
    """Lower-case text without which the pattern cannot match."""
    pattern: re.Pattern[str]
    """Its last matched group is the secret."""
    accepts: Callable[[str], bool] = bool
    is_sure: bool = True
    """What it finds can only be a credential."""


# After an HTTP method comes a route, which is no folder.
_PATH_START = r"(?<![\w}])(?<!GET |PUT )(?<!POST |HEAD )(?<!PATCH )(?<!DELETE )|(?<=\\[nt])"
_USER_NAME = r"""([^\s/\\"':;,)<>*{]++)"""

RULES = (
    Rule("bearer", re.compile(r"(?i:bearer)[ +]++([\w.~+/=%|:-]{3,}+)"), _not_a_word),
    Rule("basic", re.compile(r"(?i:basic) ++([A-Za-z0-9+/]{6,}+={0,2}+)"), _is_basic_credential),
    # A password may hold "@" and, though the RFC forbids it, "/", "?" or "#".
    Rule(
        "@",
        re.compile(
            r""":\\?/\\?/[^\s:/"'\[]{0,128}+:(?!\d{1,5}+[/?#\\,])"""
            r"""((?:[^\s@"':]|:(?!\\?/\\?/))++(?:@[^\s@/"',]*+(?=@))*+)@"""
        ),
    ),
    Rule("@", re.compile(r"://([A-Za-z0-9_-]{20,}+)(?::[\w-]{0,16}+)?@")),
    Rule("@", re.compile(r":([^\s:@]{1,128}+)@(?:tcp|unix)\(")),  # Go's MySQL driver
    Rule("@", re.compile(r"(?:sqlplus(?: -\w)? |:thin:)\w{1,64}+/([^\s@]{1,128}+)@")),  # Oracle
    Rule(  # smtplib, ftplib, imaplib
        "login(",
        re.compile(r"""login\([^\s,()]{1,128}+, ?\\?["']([^"'\\\n]{1,128}+)\\?["']\)"""),
    ),
    Rule(  # SQL
        " '",
        re.compile(r" '(?i:(?<=password ')|(?<=identified by '))((?:[^'\n]|'')++)"),
    ),
    Rule("password", re.compile(r"""[Pp]assword\(\\?["']([^"'\\\n]++)"""), _is_no_prompt),
    Rule(  # .netrc
        "password",
        re.compile(
            r"(?:machine [\w.-]{1,128}+|login \S{1,128}+)\s{1,16}+password[ \t]++(\S++)"
            r"(?=[ \t]*+(?:\r?\n|\Z|login |machine |account ))"
        ),
    ),
    Rule(  # .pgpass
        ":",
        re.compile(
            r"(?m):(?:[56]\d{3,4}|\*):(?:[A-Za-z_][\w-]{0,63}+|\*):(?:[A-Za-z_][\w.@-]{0,63}+|\*)"
            r""":((?:[^\s:\\"']|\\[:\\])++)(?=\r?$|\\n|["'])"""
        ),
    ),
    Rule(  # pydantic shortens a long input, and may cut the label out of it
        "=",
        re.compile(r"""\.\.\.(?:\w{0,32}+': ')?([^\s'"]{1,64}+)'\}?, input_type="""),
        looks_like_password,
        is_sure=False,
    ),
    Rule("env ", re.compile(r"ENV [A-Z_]{0,48}?(?:PASSWORD|SECRET|TOKEN|API_KEY) ++([^\s=]\S*+)")),
    Rule(
        "private key",
        re.compile(r"(-----BEGIN[A-Z0-9 ]{0,32} PRIVATE KEY(?s:.*?)(?:-----END[A-Z0-9 ]*+-*+|\Z))"),
    ),
    Rule(
        ".com/",
        re.compile(
            r"(?:hooks\.slack\.com/(?:services|workflows|triggers)|discord(?:app)?\.com/api/webhooks"
            r"|webhook\.office\.com/webhookb2|hooks\.zapier\.com/hooks/catch)/([\w/@-]{8,}+)"
        ),
    ),
    Rule(
        "/home/",
        re.compile(rf"(?:{_PATH_START}|/var|/usr|/export)/home/{_USER_NAME}"),
        is_sure=False,
    ),
    Rule(
        "/users/",
        re.compile(rf"(?:{_PATH_START}|/[a-z]|/Data)/Users/{_USER_NAME}"),
        is_sure=False,
    ),
    # A Windows user name may hold spaces, when a further backslash shows where it ends.
    Rule(
        "\\users\\",
        re.compile(r"""\\(?i:users)\\++(?:([^\\/\r\n"':*]{1,64}+)(?=\\)|([^\s\\/"':;,)*]++))"""),
        is_sure=False,
    ),
)
_BY_NEEDLE = {rule.needle: [each for each in RULES if each.needle == rule.needle] for rule in RULES}
_NEEDLES_OF_WORDS = tuple(needle for needle in _BY_NEEDLE if set(needle).isdisjoint("/\\@"))


def by_syntax(text: str, lowered: str, *, only_sure: bool) -> list[Hit]:
    hits = []
    needles = _BY_NEEDLE if "/" in text or "\\" in text or "@" in text else _NEEDLES_OF_WORDS
    for needle in filter(lowered.__contains__, needles):
        for _, pattern, accepts, is_sure in _BY_NEEDLE[needle]:
            for match in pattern.finditer(text) if is_sure or not only_sure else ():
                secret = match[group := match.lastindex or 0]
                if accepts(secret) and not is_placeholder(secret):
                    hits.append(Hit(*match.span(group), echoes=is_sure))
    return hits
