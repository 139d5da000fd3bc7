"""Runs the built-in rules over a text, each only if a cheap check shows that it might match."""

from runspan.redaction import keys, labelled, nearby, personal, rules, spelling, tables, tokens
from runspan.redaction.commands import in_commands
from runspan.redaction.hits import Hit

_SHORTEST_SECRET_TEXT = 6


def built_in(text: str, label_of: tables.LabelOf, unlabelled: bool, only_sure: bool) -> list[Hit]:
    if (not text.isascii() or "[" in text) and spelling.needs_respelling(text):
        english, place = spelling.respelt(text)
        hits = _in_english(english, label_of, unlabelled, only_sure)
        return [Hit(*place(hit.start, hit.end), *hit[2:]) for hit in hits]
    return _in_english(text, label_of, unlabelled, only_sure)


def _in_english(
    text: str, label_of: tables.LabelOf, unlabelled: bool, only_sure: bool
) -> list[Hit]:
    if len(text) < _SHORTEST_SECRET_TEXT:
        return []
    plain = text
    if not text.isascii():
        text = spelling.with_ascii_signs(text)
        # One "?" for each other character keeps every offset, which lower() alone may not.
        plain = text.encode("ascii", "replace").decode()
    lowered = plain.lower()
    hits = rules.by_syntax(text, lowered, only_sure=only_sure)
    if len(plain) >= tokens.SHORTEST_KEY:
        hits += tokens.by_shape(plain, unlabelled=unlabelled)
    if len(plain) >= 14 and not only_sure and personal.may_hold_payment_number(plain.encode()):
        hits += personal.payment_numbers(plain)
    if "-" in plain:
        if "sk-" in plain:
            hits += tokens.sk_keys(plain)
        hits += in_commands(text)
    has_signs = labelled.may_hold_label(plain)
    named: list[int] = []
    for needle in filter(lowered.__contains__, keys.NEEDLES if has_signs else keys.SPOKEN_NEEDLES):
        if has_signs and (starts := labelled.label_positions(lowered, needle)):
            hits += labelled.after_labels(text, starts, label_of, only_sure)
        if needle in keys.SPOKEN_NEEDLES:
            named += tables.column_positions(lowered, needle)
            if not only_sure:
                hits += nearby.near_labels(text, lowered, needle)
    if named:
        named.sort()
        hits += tables.in_brackets(text, named, label_of)
        if not only_sure:
            hits += tables.in_lines(text, named, label_of)
    if has_signs and not only_sure and "(" in plain:
        if "row contains (" in plain or "[parameters: " in plain:
            hits += tables.in_quoted_rows(text)
    return hits
