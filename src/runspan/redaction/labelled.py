"""Finds the value that directly follows a secret name: `password=…`, `"token": "…"`, `<pw>…`.

Every pattern here starts at a literal, and never rereads what it has passed, so time is linear.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from runspan.redaction import keys
from runspan.redaction.hits import Hit
from runspan.redaction.keys import Label
from runspan.redaction.looks import MASK, is_placeholder, looks_like_password

_NAME_SO_FAR = re.compile(  # reversed
    r"[\w.-]*+(?: (?:ipa|ssecca|terces|etavirp|ed tom|atak)\b)?", re.IGNORECASE
)
_REST_OF_LABEL = re.compile(
    r"""(?P<name>[\w.-]{0,48}+)(?:\ provided|\ is(?=:))?
    (?P<quote>\\{0,7}+["'])?(?:\]|%5[Dd])?(?:\*\*|`)?+
    (?: :\ (?:str|string|String|SecretStr|Optional\[str\]|str\ \|\ None)\ =\ ?     # a declaration
      | [ \t]{0,128}+(?P<sign>=>|:=|\?=|=(?!=)|:(?!:|//))(?:\*\*(?=\ ))?+[ \t]{0,128}+
      | (?P<record>,?                                           # {"name": "TOKEN", "value": …}
          (?:\s{0,40}+\\{0,7}+["']?(?!(?i:name|key|field)(?!="))\w{1,24}+\\{0,7}+["']?\ ?[:=]\ ?
            (?:"[^"\n]{0,80}+"|'[^'\n]{0,80}+'|\w{1,16}+),?){0,3}?
          \s{0,40}+\\{0,7}+["']?(?<!\w)(?i:(?:parameter|string|new_?|old_?)?value|val)
          \\{0,7}+["']?\ ?[:=]\ ?
        | \n\ \ [^\n]{1,300}?\ input_value=)                    # pydantic
      | (?P<pair>,\s{0,40}+(?=b?\\{0,7}+["']))
      | (?P<tag>(?:\ [\w:]{1,32}+="[^"<]{0,200}+"){0,4}+>(?:<!\[CDATA\[)?
        | (?P<sibling></(?i:key|name|dt)>(?:\s{0,40}+<(?i:value|string|dd)>){1,2}+))
      | (?P<space>\ )
    )""",
    re.VERBOSE,
)
_OPENING_QUOTE = re.compile(r"""[burf]?(\\{0,7}+["'`])""")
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
    r"""(?:[^\s"'\\,;&<\u3001\u3002]++|[,;&](?![\s"']|[\w.-]{1,48}+[=:]|\Z)|["'<](?=\w)|\\(?![nrt"'\\]))++"""
)
_TAG_START = re.compile(r"<(?:\w++:)?\Z")
_JSON_SCALAR = re.compile(r"[^\s,}\]\\]++")
_REST_OF_LINE = re.compile(r"""(?:[^\r\n"'\\]++|(?<==)"[^"\r\n]{0,512}+")++""")
_ELEMENT_TEXT = re.compile(r"(?<=CDATA\[)(?s:.+?)(?=\]\]>|\Z)|[^<]++")
_LAST_OF_PAIR = re.compile(r"""[^"'\n]{0,256}+["']\)""")
_WHOLE_LINE_NAMES = ("authorization", "cookie", "passphrase", "connection_string")
_MORE_WORDS = re.compile(r"(?: [^\s=:/\\\"'#|&;,<>()-][^\s=:/\\\"',;]*+){1,11}+(?=\r?$|\\n)", re.M)
_ONLY_WORDS = re.compile(r"[A-Za-z ,.()-]++")
_NEW_VALUE = re.compile(r"""\\{0,7}+["']? ?(?:->|=>|→) ?""")
_SENTENCE = re.compile(
    r"(?i:\b(?:the|an?|to|of|for|is|are|was|if|or|and|not|no|in|with|that|this|must|be|use[ds]?)\b)"
)
_CODE = re.compile(
    r"""(?:await\ |new\ |not\ |[*&!])?
    (?P<name>[A-Za-z_]\w{0,64}+(?:(?:\.|::|->)[A-Za-z_]\w*+){0,8}+)
    (?P<then>\(\)|[(\[](?=["'\r\n*\[{:-]|\Z|[\w.]{1,64}+[,)\](\[=:\ ])
      |\ \|\ |\ =\ |\ (?:if|or|and|\+)[ ]
      |[,)]?(?=\r?$)|[,;)](?=\s|:|\)))?""",
    re.VERBOSE | re.MULTILINE,
)
_CODE_WORDS = ("self", "cls", "this", "args", "int", "bool", "bytes", "Any", "SecretStr")
_TYPE = re.compile(r"_?(?:[A-Z]++[a-z]*+)++")
_EXPRESSION = re.compile(r"[(\[{]\s*+[A-Za-z_*]")
_AFTER_A_STRING = re.compile(r"[),;][\s).]|\)\Z| \+ ")
_LABEL_REACH = 40
_LISTS_TEXTS = re.compile(r""",(?<=["'],)\s?\\*+["']""")
_SIGNS_AS_COLONS = bytes.maketrans(b"=>", b"::")
_HOLDS_A_LITERAL = re.compile(r"""["']|\d""")


def may_hold_label(text: str) -> bool:
    return ":" in text or "=" in text or "(" in text or "<" in text or "--" in text


def around_signs(lowered: str) -> str:
    """The parts of a text that may hold a label. Prose has few, and is then quick to search."""
    if len(lowered) < 4 * _LABEL_REACH or "--" in lowered or _LISTS_TEXTS.search(lowered):
        return lowered
    pieces = lowered.encode().translate(_SIGNS_AS_COLONS).split(b":", len(lowered) // _LABEL_REACH)
    if b":" in pieces.pop():
        return lowered
    labels = b" ".join([piece.rstrip()[-_LABEL_REACH:] for piece in pieces]).decode()
    return lowered if "value" in labels else labels  # a record's name lies further off


def label_positions(lowered: str, needle: str) -> list[int]:
    """Where `needle` is in a word that may be a label, which in prose it seldom is."""
    pattern = _possible_label(needle, "--" in lowered)
    return [match.start() for match in pattern.finditer(lowered)]


@cache
def _possible_label(needle: str, may_be_option: bool) -> re.Pattern[str]:
    spaced = " " if may_be_option else r""" is:| provided| [\w:]{1,32}+=\""""
    ending = rf"""[ \t]{{0,128}}+\??[:=]|[\\"'\]<>*`]|%5d|\n  |\s{{1,40}}+value:|{spaced}"""
    return re.compile(rf"{needle}(?=[\w.-]{{0,48}}+(?:{ending}))")


def name_at(text: str, position: int) -> tuple[str, str]:
    """What precedes the name that `position` lies in, and that name up to `position`."""
    behind = text[max(0, position - 64) : position]
    split = len(behind) - _NAME_SO_FAR.match(behind[::-1]).end()  # type: ignore[union-attr]
    return behind[:split], behind[split:]


def after_labels(
    text: str, positions: Iterable[int], label_of: Callable[[str], Label], only_sure: bool = False
) -> Iterator[Hit]:
    """The values of secret names. `positions`, ascending, each lie inside a possible name."""
    passed = 0
    for position in positions:
        if position < passed or not (rest := _REST_OF_LABEL.match(text, position)):
            continue
        if rest["space"] and text.find("--", max(0, position - 64), position) < 0:
            continue  # an ordinary word in prose
        before, name = name_at(text, position)
        name += rest["name"]
        label = _label_in_place(label_of(name), name, before, rest)
        if label is Label.PLAIN or label is Label.IDENTIFIER:
            continue
        # A doubtful value is judged by its start, so that one which is kept is not read to its end.
        end = rest.end() + 160
        if not (hit := _value(text, rest, name, before, label, end)):
            continue
        value = text[hit.start : hit.end]
        if label is not Label.SECRET:
            value = value.partition(" ")[0].rstrip(".)]}")
            hit = hit._replace(end=hit.start + len(value))
        if only_sure and rest["sign"] == ":" and not rest["quote"] and rest[0].endswith(":"):
            continue  # a host and port, a Redis key, an ARN
        is_secret = keys.is_surely_secret if only_sure and "?" not in before else keys.is_secret
        if not value or is_placeholder(value) or not is_secret(label, name, value):
            continue
        if hit.end >= end - 8 and (whole := _value(text, rest, name, before, label, len(text))):
            hit = max(hit, whole)
        yield hit
        passed = hit.end
        if (arrow := _NEW_VALUE.match(text, passed)) and (
            new := _quoted_or_bare(text, arrow.end())
        ):
            passed = new.end
            yield new


def _label_in_place(label: Label, name: str, before: str, rest: re.Match[str]) -> Label:
    if rest["tag"]:
        return label if rest["sibling"] or _TAG_START.search(before) else Label.PLAIN
    if rest["pair"]:
        if name.startswith("--") or label is not Label.SECRET:
            return label
        # ("password", "email") lists names.
        after = _OPENING_QUOTE.match(rest.string, rest.end())
        is_pair = after and "(" in before[-3:] and _LAST_OF_PAIR.match(rest.string, after.end())
        is_header = is_pair and not any(map(before[-10:].__contains__, (".get", " in (", "= (")))
        return label if is_header else Label.LIKELY
    if rest["space"]:
        return label if name.startswith("--") else Label.PLAIN
    if before.endswith(("?", "&")):  # in a query string, `key` and `sig` mean credentials
        if name == "code":
            return Label.SUSPECT
        return (
            Label.SECRET
            if name.lower().endswith(("key", "sig", "signature", "session", "pass"))
            and label is not Label.IDENTIFIER
            else label
        )
    # Within a name such as auth:8080, arn:…:secret:prod or /token:refresh.
    if label is Label.SECRET and rest[0].endswith(":") and not rest["quote"]:
        is_inside = before.endswith((":", "/")) or name[-2:-1] == "-"
        is_inside = is_inside or not keys.is_unmistakable(name)
        if not rest.string.startswith(("\n", "\r", '"', "'"), rest.end()) and is_inside:
            return Label.LIKELY
    return label


def _quoted_or_bare(text: str, start: int) -> Hit | None:
    if quoted := _OPENING_QUOTE.match(text, start):
        return Hit(quoted.end(), closing_quote(text, quoted.end(), quoted[1], len(text)))
    bare = _BARE_VALUE.match(text, start)
    return Hit(start, bare.end()) if bare and not bare[0].startswith(("(", "null")) else None


def _value(
    text: str, rest: re.Match[str], name: str, before: str, label: Label, end: int
) -> Hit | None:
    """The value after a label, read no further than `end`."""
    start = rest.end()
    if block := _TRIPLE_QUOTED.match(text, start, end) or _YAML_BLOCK.match(text, start, end):
        return Hit(*block.span(2))
    if not rest["tag"] and (below := _ON_NEXT_LINE.match(text, start, end)):
        if before.lstrip().startswith(("if ", "elif ", "class ", "while ")):
            return None
        start = below.end()
    if quoted := _OPENING_QUOTE.match(text, start):
        if rest["pair"] and text.startswith("--", quoted.end()):
            return None
        if not rest["quote"] and _AFTER_A_STRING.match(text, quoted.end()):
            return None  # input("Password: ")
        closing = closing_quote(text, quoted.end(), quoted[1], end)
        if quoted[0][0] == "f" and "{" in text[quoted.end() : closing]:
            return None
        return Hit(
            quoted.end(), closing, is_stated=bool(rest["quote"]) and keys.is_unmistakable(name)
        )
    if rest["space"] and (
        text.startswith(("-", "<", "["), start) or _is_metavar(text, start, name)
    ):
        return None  # usage text, or the next option
    # In JSON, a masked number or object becomes a string so that the text still parses.
    replacement = f"{rest['quote']}{MASK}{rest['quote']}" if rest["quote"] else MASK
    if text.startswith(("{", "[", "(", "${", "$(", "%("), start):
        if rest[0].endswith("= ") and _EXPRESSION.match(text, start):
            return None
        closing = _closing_bracket(text, start, end)
        more = None if rest["quote"] else _BARE_VALUE.match(text, closing, end)
        if label is Label.SECRET and _HOLDS_A_LITERAL.search(
            text, start, more.end() if more else closing
        ):
            return Hit(start, more.end() if more else closing, replacement)
        return None
    if rest["tag"]:
        element = _ELEMENT_TEXT.match(text, start, end)
        if not element or element[0].isspace():
            return None
        is_description = rest[0].lower().endswith("<dd>") and " " in element[0].strip()
        return None if is_description else Hit(*element.span())
    if _is_code(text, start, rest, name):
        return None
    if not (bare := (_JSON_SCALAR if rest["quote"] else _BARE_VALUE).match(text, start, end)):
        return None
    if is_placeholder(bare[0].rstrip(")]`.")) or (text[start] == "<" and ">" in bare[0]):
        return None
    if rest["quote"] or label is not Label.SECRET:
        return Hit(start, bare.end(), replacement)
    return _with_its_words(text, bare, rest, name, before, end)


def _is_metavar(text: str, start: int, option: str) -> bool:
    metavar = option.lstrip("-").replace("-", "_").upper()
    after = text[start + len(metavar) : start + len(metavar) + 1]
    return text.startswith(metavar, start) and after in "], \n"


def _is_code(text: str, start: int, rest: re.Match[str], name: str) -> bool:
    """Whether a value without quotes is an expression or a type: `next(tokens)`, `self.key`."""
    if not (code := _CODE.match(text, start)):
        return False
    parts, then = code["name"].split("."), code["then"]
    if then is None and (len(parts) == 1 or text[code.end() : code.end() + 1].strip()):
        return False
    if any(map(looks_like_password, parts)):
        return False
    if then in (" and ", " or ", " if ") and " =" not in rest[0] and not rest["quote"]:
        return False  # a sentence goes on
    if (then or "").startswith(("(", "[", " ")) or (rest["quote"] and rest["sign"]):
        return True
    if name.isupper() and rest[0].endswith("=") and not then:  # a variable of the environment
        return False
    word = parts[-1]
    is_named = keys.label_of(word) is not Label.PLAIN and (len(parts) > 1 or "_" in word or then)
    if is_named or parts[0] in _CODE_WORDS or (word in name and (then or " =" in rest[0])):
        return True
    if keys.names_a_password(name):
        return False
    is_type = rest[0].endswith(": ") and _TYPE.fullmatch(word)
    return bool(is_type or len(parts) > 1 or " =" in rest[0] or (then and then != ";"))


def _with_its_words(
    text: str, first: re.Match[str], rest: re.Match[str], name: str, before: str, end: int
) -> Hit | None:
    """A value without quotes, which may run to the end of its line."""
    start = first.start()
    starts_line = before.removesuffix("export ").rstrip(" \t-")[-1:] in ("", "\n")
    line = _REST_OF_LINE.match(text, start, end) or first
    is_spaced, is_odd = rest[0].endswith(" "), looks_like_password(first[0])
    is_scheme = first[0].istitle() and name.lower().endswith("authorization")
    is_plain = starts_line and not is_odd and first[0][1:].islower()
    is_word = is_plain or _SENTENCE.fullmatch(first[0])
    if is_spaced and is_word and line.end() > first.end() and not is_scheme:
        if _SENTENCE.search(line[0][:80]) and "=" not in first[0] and "phrase" not in name.lower():
            return None  # a description, or a message
        if not keys.names_a_password(name) and not name.lower().endswith(_WHOLE_LINE_NAMES):
            if starts_line and line[0].count(" ") > 1 and _ONLY_WORDS.fullmatch(line[0]):
                return None
    if name.lower().endswith(_WHOLE_LINE_NAMES) and (is_spaced or not is_odd):
        return Hit(start, line.end())
    if starts_line and is_spaced:  # YAML, INI
        value = line[0].partition(" #")[0].partition(" -> ")[0].rstrip()
        return Hit(start, start + len(value))
    if keys.names_a_password(name) and (more := _MORE_WORDS.match(text, first.end(), end)):
        if not _SENTENCE.search(more[0]) and more[0].count(" ") >= 2 - (starts_line and not is_odd):
            return Hit(start, more.end())
    return Hit(start, first.end())


def closing_quote(text: str, start: int, opening: str, end: int) -> int:
    # JSON inside JSON doubles the backslashes and adds one at each level.
    depth = len(opening)
    for quote in _QUOTE.finditer(text, start, end):
        if quote[2] == opening[-1] and (len(quote[1]) + 1) % (2 * depth) == depth % (2 * depth):
            return quote.end() - depth
    return min(end, len(text))


def _closing_bracket(text: str, start: int, end: int) -> int:
    depth = 0
    for bracket in _BRACKET.finditer(text, start, end):
        depth += 1 if bracket[0] in "[{(" else -1
        if depth == 0:
            return bracket.end()
    return min(end, len(text))
