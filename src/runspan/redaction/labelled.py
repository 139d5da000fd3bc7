"""Finds secrets that the text around them gives away: `password=…`, `Bearer …`, `user:…@host`.

Every pattern here starts at a literal, and never rereads what it has passed, so time is linear.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from runspan.redaction.keys import Label, looks_generated

MASK = "***"


class Hit(NamedTuple):
    start: int
    end: int
    replacement: str = MASK


_NAME_SO_FAR = re.compile(r"(?:(?:api|access|secret|private) )?[\w.-]*+\Z", re.IGNORECASE)
_REST_OF_LABEL = re.compile(
    r"""(?P<name>[\w.-]{0,48}+)(?:\ provided)?(?P<quote>\\{0,7}+["'])?\]?
    (?: (?P<assigns>[ \t]{0,16}+(?:=>|:=|=(?!=)|:(?!:|//)|%3[AaDd]))
      | ,\s{0,16}+\\{0,7}+["']?value\\{0,7}+["']?\ ?[:=]     # {"name": "DB_PASSWORD", "value": …}
      | (?P<pair>,\ ?(?=b?["']))
      | (?P<tag>>)
      | (?P<space>\ (?:is\ )?)
    )[ \t]{0,16}+""",
    re.VERBOSE,
)
_OPENING_QUOTE = re.compile(r"""(?:\s{0,64}+)[bur]?(\\{0,7}+["'`])""")
_QUOTE = re.compile(r"""(?<!\\)(\\*+)(["'`])""")
_BRACKET = re.compile(r"[\[\]{}()]")
_BARE_VALUE = re.compile(r"""(?:[^\s"'\\,;&<]++|[,;&](?![\s"']|[\w.-]{1,48}+[=:]|\Z))++""")
_JSON_SCALAR = re.compile(r"[^\s,}\]\\]++")
_REST_OF_LINE = re.compile(r"""(?:[^\r\n"'\\]++|(?<==)"[^"\r\n]{0,512}+")++""")
_ELEMENT_TEXT = re.compile(r"[^<]++")
_WHOLE_LINE_NAMES = ("authorization", "cookie", "passphrase", "connection_string")
_NO_SECRET = frozenset({"", "null", "none", "true", "false", "undefined", "str", "string", MASK})


def after_labels(
    text: str, positions: Iterable[int], label_of: Callable[[str], Label]
) -> Iterator[Hit]:
    """The values of secret names. `positions`, ascending, each lie inside a possible name."""
    passed = 0
    for position in positions:
        if position < passed or not (rest := _REST_OF_LABEL.match(text, position)):
            continue
        if rest["space"] == " " and text.find("--", max(0, position - 32), position) < 0:
            continue  # an ordinary word in prose
        so_far = _NAME_SO_FAR.search(text, max(0, position - 48), position)
        start = so_far.start() if so_far else position
        name, before = text[start : rest.end("name")], text[max(0, start - 3) : start]
        label = label_of(name)
        if before.endswith(("?", "&")) and (label is Label.SUSPECT or name == "code"):
            label = Label.SUSPECT if name == "code" else Label.SECRET
        if rest["space"] and not name.startswith("--"):
            label = (
                Label.SUSPECT if label is Label.SECRET and "is" in rest["space"] else Label.PLAIN
            )
        if label not in (Label.SECRET, Label.SUSPECT):
            continue
        if (rest["tag"] and not before.endswith("<")) or (rest["pair"] and "(" not in before):
            continue
        if not (hit := _value(text, rest, name)):
            continue
        value = text[hit.start : min(hit.end, hit.start + 256)]
        if looks_generated(value) if label is Label.SUSPECT else value.lower() not in _NO_SECRET:
            yield hit
            passed = hit.end
        elif hit.end - hit.start > 256:  # too long to read again for each name inside it
            passed = hit.end if label is Label.SECRET else passed


def _value(text: str, label: re.Match[str], name: str) -> Hit | None:
    start = label.end()
    if quoted := _OPENING_QUOTE.match(text, start):
        return Hit(quoted.end(), _closing_quote(text, quoted.end(), quoted[1]))
    # In JSON, a masked number or object becomes a string so that the text still parses.
    replacement = f"{label['quote']}{MASK}{label['quote']}" if label["quote"] else MASK
    if text.startswith(("{", "[", "("), start):
        return Hit(start, _closing_bracket(text, start), replacement)
    if label["tag"]:
        pattern = _ELEMENT_TEXT
    elif label["quote"]:
        pattern = _JSON_SCALAR
    elif name.lower().endswith(_WHOLE_LINE_NAMES) and "=" not in (label["assigns"] or ""):
        pattern = _REST_OF_LINE
    else:
        pattern = _BARE_VALUE
    bare = pattern.match(text, start)
    return Hit(start, bare.end(), replacement) if bare else None


def _closing_quote(text: str, start: int, opening: str) -> int:
    # JSON inside JSON doubles the backslashes and adds one at each level.
    depth = len(opening)
    for quote in _QUOTE.finditer(text, start):
        if quote[2] == opening[-1] and (len(quote[1]) + 1) % (2 * depth) == depth % (2 * depth):
            return quote.end() - depth
    return len(text)


def _closing_bracket(text: str, start: int) -> int:
    depth = 0
    for bracket in _BRACKET.finditer(text, start):
        depth += 1 if bracket[0] in "[{(" else -1
        if depth == 0:
            return bracket.end()
    return len(text)


def _not_a_word(value: str) -> bool:
    word = value.rstrip(".")
    return len(word) > 20 or not (word.replace("-", "").isalpha() and word[1:].islower())


def _is_basic_credential(value: str) -> bool:
    return (
        len(value) % 4 == 0 and _not_a_word(value) and not value.isupper() and "/" not in value[:12]
    )


class Rule(NamedTuple):
    needle: str
    """Lower-case text without which the pattern cannot match."""
    pattern: re.Pattern[str]
    """Its last matched group is the secret."""
    accepts: Callable[[str], bool] = bool


RULES = (
    Rule("bearer", re.compile(r"(?i:bearer)(?: ++|%20|\+)([\w.~+/=%|:-]{3,}+)"), _not_a_word),
    Rule(
        "basic", re.compile(r"(?i:basic)(?: ++|%20)([A-Za-z0-9+/]{6,}+=*+)"), _is_basic_credential
    ),
    # A password may hold "@" and, though the RFC forbids it, "/", "?" or "#".
    Rule(
        "@",
        re.compile(
            r""":\\?/\\?/[^\s:/"'\[]{0,128}+:(?!\d{1,5}+[/?#\\,])"""
            r"""((?:[^\s@"':]|:(?!\\?/\\?/))++(?:@[^\s@/"',]*+(?=@))*+)@"""
        ),
    ),
    Rule("@", re.compile(r"://([A-Za-z0-9_-]{20,}+)(?::[\w-]{0,16}+)?@")),
    Rule(
        "%40", re.compile(r"%3[Aa]%2[Ff]%2[Ff][\w.-]{0,128}+%3[Aa]((?:[\w.~-]|%(?!40|2[Ff]))++)%40")
    ),
    Rule("curl ", re.compile(r""" (?:-u|--user)[ =]["']?[^\s:]{0,128}+:([^\s"']++)""")),
    Rule(
        "private key",
        re.compile(r"(-----BEGIN[A-Z0-9 ]{0,32} PRIVATE KEY(?s:.*?)(?:-----END[A-Z0-9 ]*+-*+|\Z))"),
    ),
    Rule(
        "hook",
        re.compile(
            r"(?:hooks\.slack\.com/(?:services|workflows|triggers)|discord(?:app)?\.com/api/webhooks"
            r"|webhook\.office\.com/webhookb2|hooks\.zapier\.com/hooks/catch)/([\w/@-]{8,}+)"
        ),
    ),
    Rule(
        "/home/",
        re.compile(r"""(?:(?<![\w}])|(?<=\\[nt])|/var|/usr|/export)/home/([^\s/\\"':;,)<>*{]++)"""),
    ),
    Rule(
        "/users/",
        re.compile(r"""(?:(?<![\w}])|(?<=\\[nt])|/[a-z]|/Data)/Users/([^\s/\\"':;,)<>*{]++)"""),
    ),
    # A Windows user name may hold spaces, when a further backslash shows where it ends.
    Rule(
        "\\users\\",
        re.compile(r"""\\(?i:users)\\++(?:([^\\/\r\n"':*]{1,64}+)(?=\\)|([^\s\\/"':;,)*]++))"""),
    ),
)
