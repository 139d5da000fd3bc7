"""Finds secrets that the text around them gives away: `password=…`, `Bearer …`, `user:…@host`.

Every pattern here starts at a literal, and never rereads what it has passed, so time is linear.
"""

import re
from base64 import b64decode
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import NamedTuple

from runspan.redaction.keys import Label, is_working_directory, looks_generated

MASK = "***"


class Hit(NamedTuple):
    start: int
    end: int
    replacement: str = MASK


_NAME_SO_FAR = re.compile(r"[\w.-]*+(?: (?:ipa|ssecca|terces|etavirp))?", re.IGNORECASE)  # reversed
_REST_OF_LABEL = re.compile(
    r"""(?P<name>[\w.-]{0,48}+)(?:\ provided|\ is(?=:))?(?P<quote>\\{0,7}+["'])?\]?
    (?:\*\*|`|\x1b\[[0-9;]{0,8}m)?+                             # Markdown, a terminal's colours
    (?: :\ (?:str|string|String|SecretStr|Optional\[str\]|str\ \|\ None)\ =\ ?     # a declaration
      | [ \t]{0,16}+(?:=>|:=|=(?!=)|:(?!:|//))(?:\*\*(?=\ )|\x1b\[0?m)?+[ \t]{0,16}+
      | (?:,|(?=\s))\s{0,40}+\\{0,7}+["']?                      # {"name": "TOKEN", "value": …}
        (?:value|(?:Parameter)?Value)\\{0,7}+["']?\ ?[:=]\ ?
      | (?P<pair>,\s{0,40}+(?=b?\\{0,7}+["']))
      | (?P<tag>(?:\ [\w:]{1,32}+="[^"<]{0,200}+"){0,4}+>(?:<!\[CDATA\[)?)
      | (?P<space>\ (?:is\ )?)
    )""",
    re.VERBOSE,
)
_OPENING_QUOTE = re.compile(r"""[bur]?(\\{0,7}+["'`])""")
_TRIPLE_QUOTED = re.compile(r"""[bur]?("{3}|'{3})((?s:.*?))(?:\1|\Z)""")
_YAML_BLOCK = re.compile(r"[|>][+-]?\r?\n([ \t]++)([^\n]*+(?:\n++\1[^\n]*+)*+)")
# Only a quoted text or a lone word: anything else there is a nested mapping, or code.
_ON_NEXT_LINE = re.compile(
    r"""\r?\n[ \t]{1,40}+(?!(?:return|continue|break|pass|raise)\r?$)"""
    r"""(?="[^"\n]*+(?!":)|[^\s:("]++\r?$)""",
    re.MULTILINE,
)
_QUOTE = re.compile(r"""(?<!\\)(\\*+)(["'`])""")
_BRACKET = re.compile(r"[\[\]{}()]")
# Punctuation is part of a password unless what follows shows that it ends the value.
_BARE_VALUE = re.compile(
    r"""(?:[^\s"'\\,;&<]++|[,;&](?![\s"']|[\w.-]{1,48}+[=:]|\Z)|["'<](?=\w)|\\(?![nrt"'\\]))++"""
)
_TAG_START = re.compile(r"<(?:\w++:)?\Z")
_JSON_SCALAR = re.compile(r"[^\s,}\]\\]++")
_REST_OF_LINE = re.compile(r"""(?:[^\r\n"'\\]++|(?<==)"[^"\r\n]{0,512}+")++""")
_ELEMENT_TEXT = re.compile(r"(?<=CDATA\[)(?s:.+?)(?=\]\]>|\Z)|[^<]++")
_SUSPECT_VALUE = re.compile(r"""\\{0,7}+["']?([\w+/=%~.-]{8,128}+)""", re.ASCII)
_WHOLE_LINE_NAMES = ("authorization", "cookie", "passphrase", "connection_string")
_NO_SECRET = frozenset({"null", "none", "true", "false", "undefined", "str", "string", MASK})


def may_hold_label(text: str) -> bool:
    return (
        ":" in text or "=" in text or "(" in text or "<" in text or "--" in text or " is " in text
    )


def label_positions(lowered: str, needle: str) -> list[int]:
    """Where `needle` is in a word that may be a label, which in prose it seldom is."""
    pattern = _possible_label(needle, "--" in lowered)
    return [match.start() for match in pattern.finditer(lowered)]


@cache
def _possible_label(needle: str, may_be_option: bool) -> re.Pattern[str]:
    spaced = " " if may_be_option else r""" is[ :]| provided| [\w:]{1,32}+=\""""
    ending = rf"""[ \t]{{0,16}}+[:=]|[\\"'\]>*`\x1b]|\s{{1,40}}+value:|{spaced}"""
    return re.compile(rf"{needle}(?=[\w.?-]{{0,48}}+(?:{ending}))")


def after_labels(
    text: str, positions: Iterable[int], label_of: Callable[[str], Label]
) -> Iterator[Hit]:
    """The values of secret names. `positions`, ascending, each lie inside a possible name."""
    passed = 0
    for position in positions:
        if position < passed or not (rest := _REST_OF_LABEL.match(text, position)):
            continue
        behind = text[max(0, position - 64) : position]
        if rest["space"] == " " and "--" not in behind:
            continue  # an ordinary word in prose
        split = len(behind) - _NAME_SO_FAR.match(behind[::-1]).end()  # type: ignore[union-attr]
        before, name = behind[:split], behind[split:] + rest["name"]
        label = _label_in_place(label_of(name), name, before, rest)
        if label is Label.SUSPECT:
            value = _SUSPECT_VALUE.match(text, rest.end())
            label = Label.SECRET if value and looks_generated(value[1]) else label
        if is_working_directory(name, text[rest.end() : rest.end() + 4]):
            continue
        if label is Label.SECRET and (hit := _value(text, rest, name, before)):
            passed = hit.end
            if hit.end > hit.start and text[hit.start : hit.end].lower() not in _NO_SECRET:
                yield hit


def _label_in_place(label: Label, name: str, before: str, rest: re.Match[str]) -> Label:
    if rest["tag"]:
        return label if _TAG_START.search(before) else Label.PLAIN
    if rest["pair"]:
        return label if "(" in before[-3:] or name.startswith("--") else Label.PLAIN
    if rest["space"] == " is ":
        return Label.SUSPECT if label is Label.SECRET else Label.PLAIN
    if rest["space"]:
        return label if name.startswith("--") else Label.PLAIN
    if before.endswith(("?", "&")):  # in a query string, `key` and `sig` mean credentials
        return (
            Label.SUSPECT if name == "code" else Label.SECRET if label is Label.SUSPECT else label
        )
    return label


def _value(text: str, label: re.Match[str], name: str, before: str) -> Hit | None:
    start = label.end()
    if block := _TRIPLE_QUOTED.match(text, start) or _YAML_BLOCK.match(text, start):
        return Hit(*block.span(2))
    if not label["tag"] and (below := _ON_NEXT_LINE.match(text, start)):
        start = below.end()
    if quoted := _OPENING_QUOTE.match(text, start):
        if label["pair"] and text.startswith("--", quoted.end()):
            return None
        return Hit(quoted.end(), _closing_quote(text, quoted.end(), quoted[1]))
    if label["space"] and text.startswith(("-", "<", "["), start):  # usage text, or the next option
        return None
    # In JSON, a masked number or object becomes a string so that the text still parses.
    replacement = f"{label['quote']}{MASK}{label['quote']}" if label["quote"] else MASK
    if text.startswith(("{", "[", "("), start):
        end = _closing_bracket(text, start)
        more = None if label["quote"] else _BARE_VALUE.match(text, end)
        return Hit(start, more.end() if more else end, replacement)
    starts_line = before.rstrip(" \t")[-1:] in ("", "\n") and label[0].endswith(" ")  # YAML, INI
    if label["tag"]:
        pattern = _ELEMENT_TEXT
    elif label["quote"]:
        pattern = _JSON_SCALAR
    elif starts_line or name.lower().endswith(_WHOLE_LINE_NAMES):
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
    word = value.rstrip(".:")
    return len(word) > 20 or not (word.replace("-", "").isalpha() and word[1:].islower())


def _is_basic_credential(value: str) -> bool:
    if len(value) % 4 or not _not_a_word(value) or value.isupper() or "/" in value[:12]:
        return False
    return len(value) > 16 or b":" in b64decode(value + "==")


class Rule(NamedTuple):
    needle: str
    """Lower-case text without which the pattern cannot match."""
    pattern: re.Pattern[str]
    """Its last matched group is the secret."""
    accepts: Callable[[str], bool] = bool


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
    Rule(
        " -p",
        re.compile(
            r"""(?:(?:mysql|mariadb)[^\n|;]{0,128}? -p|(?:sshpass| login)[^\n|;]{0,128}? -p ?)"""
            r"""(?:'([^'\n]++)|"([^"\n]++)|([^\s"']++))"""
        ),
    ),
    Rule(  # SQL
        " '",
        re.compile(r" '(?i:(?<=password ')|(?<=identified by '))((?:[^'\n]|'')++)"),
    ),
    Rule("curl ", re.compile(r""" (?:-u|--user)[ =]["']?[^\s:]{0,128}+:([^\s"']++)""")),
    Rule("curl ", re.compile(r""" -b ["']?[\w.-]{1,64}+=([^"'\n]*?)(?=["'\n]| -| http|\Z)""")),
    Rule("redis-cli", re.compile(r"""redis-cli[^\n|;]{0,128}? -a ["']?([^\s"']++)""")),
    Rule("password", re.compile(r"""[Pp]assword\(\\?["']([^"'\\\n]++)""")),  # a setter
    Rule(
        "password", re.compile(r"login [^\s]{1,128}+\s{1,16}+password (\S++)"), _not_a_word
    ),  # .netrc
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
    ),
    Rule(
        "/users/",
        re.compile(rf"(?:{_PATH_START}|/[a-z]|/Data)/Users/{_USER_NAME}"),
    ),
    # A Windows user name may hold spaces, when a further backslash shows where it ends.
    Rule(
        "\\users\\",
        re.compile(r"""\\(?i:users)\\++(?:([^\\/\r\n"':*]{1,64}+)(?=\\)|([^\s\\/"':;,)*]++))"""),
    ),
)
_RULES_FOR_WORDS = tuple(rule for rule in RULES if set(rule.needle).isdisjoint("/\\@"))


def rules_for(text: str) -> tuple[Rule, ...]:
    return RULES if "/" in text or "\\" in text else _RULES_FOR_WORDS
