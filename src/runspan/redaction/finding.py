"""Runs the built-in rules over a text, each only if a cheap check shows that it might match."""

import re

from runspan.redaction import (
    keys,
    labelled,
    nearby,
    personal,
    records,
    rules,
    spelling,
    tables,
    tokens,
)
from runspan.redaction.commands import in_commands
from runspan.redaction.hits import Hit
from runspan.redaction.tables import LabelOf

SHORTEST_SECRET_TEXT = 6
_SHORT = 64
# A few plain words and small numbers, which is what most values are.
_PLAIN_WORDS = re.compile(r"(?:(?:[a-z]{1,15}+|\d{1,9}+(?! \d))(?:[,.!?]?+(?: |\Z)))++")
_TELLING_WORD = re.compile("|".join([*keys.SPOKEN_NEEDLES, "bearer", "basic"]))


def built_in(text: str, label_of: LabelOf, unlabelled: bool, only_sure: bool) -> list[Hit]:
    others = "" if text.isascii() else spelling.beyond_ascii(text)
    if not others and len(text) <= _SHORT:
        if len(text) < SHORTEST_SECRET_TEXT:
            return []
        if _PLAIN_WORDS.fullmatch(lowered := text.lower()) and not _TELLING_WORD.search(lowered):
            return []
    if others:
        text = spelling.with_ascii_signs(text, others)
    if (others or "[" in text) and spelling.needs_respelling(text, others):
        english, place = spelling.respelt(text)
        hits = _in_english(english, label_of, unlabelled, only_sure)
        return [hit.at(*place(hit.start, hit.end)) for hit in hits]
    return _in_english(text, label_of, unlabelled, only_sure)


def _in_english(text: str, label_of: LabelOf, unlabelled: bool, only_sure: bool) -> list[Hit]:
    # One "?" for each other character keeps every offset, which lower() alone may not.
    plain = text if text.isascii() else text.encode("ascii", "replace").decode()
    lowered = plain.lower()
    hits = rules.by_syntax(text, lowered, only_sure=only_sure)
    if len(plain) >= tokens.SHORTEST_KEY:
        hits += tokens.by_shape(plain, unlabelled=unlabelled)
    if not only_sure and personal.may_hold_payment_number(plain):
        hits += personal.payment_numbers(plain)
    if "-" in plain:
        if "sk-" in plain:
            hits += tokens.sk_keys(plain, only_sure=only_sure)
        hits += in_commands(text)
    spoken = list(filter(lowered.__contains__, keys.SPOKEN_NEEDLES))
    if labelled.may_hold_label(plain):
        labels = labelled.around_signs(lowered)
        for needle in filter(labels.__contains__, (*spoken, *keys.WRITTEN_NEEDLES)):
            if starts := labelled.label_positions(lowered, needle):
                hits += labelled.after_labels(text, starts, label_of, only_sure)
    if spoken and "value" in lowered:
        hits += records.before_names(text, label_of, only_sure)
    if named := spoken and _spoken_names(lowered, spoken):
        columns = tables.at_end_of_cell(text, named)
        hits += tables.in_brackets(text, columns, label_of)
        if not only_sure:
            hits += nearby.near_labels(text, named)
            hits += tables.in_lines(text, columns, label_of) if columns else ()
    if not only_sure and "(" in plain:
        is_dump = "pass" in spoken and " VALUES" in plain
        if is_dump or "row contains (" in plain or ("[" in plain and "[parameters: " in plain):
            hits += tables.in_quoted_rows(text)
    return hits


def _spoken_names(lowered: str, needles: list[str]) -> list[int]:
    positions: list[int] = []
    for needle in needles:
        positions += [match.start() for match in keys.SPOKEN_NEEDLES[needle].finditer(lowered)]
    return sorted(positions)
