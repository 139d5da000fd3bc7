"""Finds a secret that only stands near its name: in a sentence, a row, a call or an error.

With no syntax to go by, the value must itself look like a password, or be stated outright.
"""

import re
from collections.abc import Iterator

from runspan.redaction import keys, tokens
from runspan.redaction.hits import Hit
from runspan.redaction.keys import Label
from runspan.redaction.labelled import name_at
from runspan.redaction.looks import is_placeholder, looks_like_password

_REACH = 96
_MAX_WORDS = 7
_REST_OF_NAME = re.compile(r"[\w-]{0,48}+", re.ASCII)
_WORD = re.compile(
    r"""(?<![\w])(?P<quote>\\?["'`])(?P<quoted>[^"'`\n]{1,128}?)(?P=quote)
    |</?[\w:]{1,24}+>
    |(?P<bare>(?:[^\s"'`,;|=<>()\[\]{}\\\u2e80-\uffff]|[(\[](?<=\w.)(?=\w))++)
    |(?P<stop>\n|\\n|[};])""",
    re.VERBOSE,
)
# Prose has the words, but seldom a digit, a sign, a quote or an odd capital near them.
_PROMISING = re.compile(
    rf"""[^\n\d!@#$%^&*"'`:]{{0,{_REACH}}}+[\d!@#$%^&*"'`:]|\w{{0,48}}+(?:[.\n]|\s?\Z)
    |\w{{0,48}}+\ (?:is|was|for|ist|lautet|est?|é)[ ]
    |\w{{0,48}}+\W{{1,{_REACH}}}+[a-zA-Z][a-z]*+[A-Z]""",
    re.VERBOSE,
)
_LINK = re.compile(r"(?i:is|was|to|as|now|be|ist|lautet|est|es|é|è)")
_STATED = re.compile(
    r" (?:for [\w.@-]{1,40}+ )?(?:is|was|ist|lautet|est|es|é):? "
    r"((?:[^\s,.;\"'`]|\.(?=\S)){4,64}+(?: [a-z]{3,12}+){0,5}+)(?=[.,;!]?\s*+(?:\n|\Z)|[.,] )"
)
_OWNER = re.compile(r"(?i:\b(?:my|our|mein|mon|mi|minha|mijn) (?:[\w-]{1,16}+ )?_?)\Z")
_STATE = re.compile(
    r"(?i:\w+(?:ed|ing|ly)|not|too|very|still|now|being|wrong|in\w+|un\w+|weak|strong|correct|empty"
    r"|valid|short|long|safe|secure|fine|gone|lost|stolen|broken|different|blank|good|okay|reset)\b"
)
_VALUE_BEFORE = re.compile(
    r"""([^\s"'`]{6,128}+)["'`]?\ (?:for\ (?:key|column|field)|is(?:\ not)?|as)
    (?:\ (?:an?|the|my|your|our|valid|new|wrong|admin|root)){0,3}\ ["'`]?\Z""",
    re.VERBOSE,
)


def near_labels(text: str, positions: list[int]) -> Iterator[Hit]:
    """`positions`, ascending, each lie inside a possible name."""
    passed = 0
    for position in positions:
        if position < passed:
            continue
        if not _PROMISING.match(text, position) and not _follows_a_value(text, position):
            continue
        before, name = name_at(text, position)
        passed = end = _REST_OF_NAME.match(text, position).end()  # type: ignore[union-attr]
        name += text[position:end]
        label = keys.label_of(name)
        if label is not Label.SECRET and label is not Label.LIKELY:
            continue
        if label is Label.LIKELY and name.isalpha() and name.lower() != "passe":
            continue  # "tests pass"
        if text.startswith(("/", ".py", "@"), end) or keys.is_working_directory(
            name, text[end + 1 : end + 5]
        ):
            continue
        if before.endswith((" ", "'", '"', "`")) and (
            " is " in before or " as " in before or " for " in before
        ):
            found = _VALUE_BEFORE.search(text, max(0, end - len(name) - 160), end - len(name))
            if found and looks_like_password(found[1]):
                yield Hit(*found.span(1))
        if keys.names_a_password(name) and (stated := _STATED.match(text, end)):
            is_owned = _OWNER.search(before) and not _STATE.match(stated[1])
            if stated[1].isdigit() or (is_owned and not looks_like_password(stated[1].split()[0])):
                yield Hit(*stated.span(1))
        for hit in _after(text, end, keys.names_a_password(name)):
            passed = hit.end
            yield hit


def _follows_a_value(text: str, position: int) -> bool:
    if (link := text.rfind(" as ", max(0, position - 24), position)) < 0:
        return False
    return looks_like_password(text[max(0, link - 32) : link].rpartition(" ")[2].strip("\"'`"))


def _after(text: str, start: int, is_password: bool) -> Iterator[Hit]:
    if text.startswith(('"', "'", "`"), start):
        start += 1
    previous, count, found = "", 0, False
    for word in _WORD.finditer(text, start, start + _REACH + 160):
        count += 1
        if word["stop"] and previous.endswith(":") and word["stop"] != ";":
            count = _MAX_WORDS - 1  # the value is on a line of its own
            continue
        if word["stop"] or count > _MAX_WORDS or word.start() > start + _REACH:
            return
        value = word["quoted"] or (word["bare"] or "").rstrip(".:?")
        at = word.start("quoted" if word["quoted"] else 0)
        if value.startswith(":") and word["bare"]:
            value, at = value[1:], at + 1
        if text.startswith(("=", ":"), word.end()) and not text.startswith(
            ("==", "= ", "=\n"), word.end()
        ):
            if word["quoted"] or text[word.end() + 1 : word.end() + 2].strip():
                if not value.lower().endswith(
                    ("value", "val", "input", "default", "text", "content", "old", "new")
                ):
                    return  # the name of another field
        elif (
            not is_placeholder(value)
            and not previous.lower().startswith(("user", "role", "account", "host"))
            and _is_value(text, word, value, previous, is_password)
        ):
            if found and previous not in ("to", "-", "new"):
                return
            found = True
            yield Hit(at, at + len(value))
        if (previous, value) != ("in", "to"):
            previous = word[0] if word[0].endswith(":") else value


def _is_value(text: str, word: re.Match[str], value: str, previous: str, is_password: bool) -> bool:
    if previous in ("for", "on", "at", "in", "of", "by") or word[0].endswith(":"):
        return False  # whose it is
    if looks_like_password(value):
        return (is_password or len(value) >= 10) and not tokens.is_named_as_id(text, word.start())
    is_stated = (
        is_password and word["quoted"] and word["quote"] != "`" and _LINK.fullmatch(previous)
    )
    return bool(is_stated) and len(value) >= 4
