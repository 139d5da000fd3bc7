"""Finds the secret columns of a table in text: CSV, Markdown, psql, HTML, SQL, lists of rows."""

import re
from collections.abc import Callable, Iterator, Sequence

from runspan.redaction import keys
from runspan.redaction.hits import Hit
from runspan.redaction.keys import Label
from runspan.redaction.looks import is_placeholder, looks_like_password

LabelOf = Callable[[str], Label]
Cell = tuple[int, str]
Columns = dict[int, tuple[Label, str]]

_LONGEST_HEADER = 1024
_LINE = re.compile(r"[^\n]++")
_RULE = re.compile(r"[-=+|:\s\u2500-\u257f]++")
_CELLS = {
    **{
        sign: re.compile(rf'(?:^|(?<=[{sign}])) *+(?:"(?:[^"]|"")*+")?+[^{sign}]*+')
        for sign in "|\t,;"
    },
    "  ": re.compile(r"\S++(?: \S++)*+"),
}
_END_OF_CELL = re.compile(r"""[\w-]{0,48}+["'`]? ?(?:[|,;)\]\t\r\n<\\]| \W|  )""")
_HTML = re.compile(r"(</tr>)|(</t[dh]>)|<[^<>]{1,200}+>|\n", re.IGNORECASE)
_ITEM = r"""(?:'(?:[^']|''){0,512}+'|"[^"]{0,512}+"|\([^()]{0,64}+\)|[^,()\[\]'"])++"""
_ITEMS = re.compile(_ITEM)
_NAMES = re.compile(r"""[(\[](?:\s*+["'`]?\w[\w ]{0,48}+["'`]?\s*+,?){1,64}+\s*+[)\]]""")
_ROW = re.compile(
    rf"""(?:\s*+(?i:values)\s*+|=|,\s*+(?:["']\w{{1,16}}+["']:\s*+\[\s*+)?)[(\[]((?:{_ITEM},?)++)[)\]]"""
)
_QUOTED_ROW = re.compile(
    rf"(?:Failing row contains |\[parameters: \[?|INTO [^\s(]{{1,64}}+ VALUES ?)"
    rf"\(((?:{_ITEM},?){{1,64}}+)"
)


def at_end_of_cell(text: str, positions: list[int]) -> list[int]:
    return [position for position in positions if _END_OF_CELL.match(text, position)]


def secret_columns(header: Sequence[object], label_of: LabelOf) -> Columns:
    """By position. Empty if `header` is a row of data."""
    columns: Columns = {}
    for index, name in enumerate(header):
        if name and name != "#" and not keys.is_name(name):
            return {}
        if (label := label_of(str(name))) is not Label.PLAIN and label is not Label.IDENTIFIER:
            columns[index] = label, str(name)
    return {} if columns and any(looks_like_password(str(name)) for name in header) else columns


def _cell(start: int, raw: str) -> Cell:
    value = raw.strip()
    if len(value) > 1 and value[0] in "\"'`" and value[-1] == value[0]:
        value = value[1:-1]
    return start + raw.find(value), value


def _hits(cells: list[Cell], columns: Columns, is_doubtful: bool = False) -> Iterator[Hit]:
    for index, (label, name) in columns.items():
        if index < len(cells):
            start, value = cells[index]
            # A column of tokens may come from a tokenizer.
            if label is Label.SECRET and (is_doubtful or not keys.is_unmistakable(name)):
                label = Label.LIKELY
            if value and not is_placeholder(value) and keys.is_secret(label, name, value):
                yield Hit(start, start + len(value))


def in_lines(text: str, positions: list[int], label_of: LabelOf) -> Iterator[Hit]:
    """`positions`, ascending, each lie inside a possible name of a column."""
    markup = text
    if "</tr>" in text or "</TR>" in text:  # each of these keeps every offset
        text = _HTML.sub(
            lambda tag: ("\n" if tag[1] else "|" if tag[2] else "").ljust(len(tag[0])), text
        )
    elif "\n" not in text:
        text = text.replace("\\r", "  ").replace("\\n", " \n").replace("\\t", " \t")
    passed = 0
    for position in positions:
        if position < passed:
            continue
        if (passed := text.find("\n", position)) < 0:
            return
        start = text.rfind("\n", 0, position) + 1
        if passed - start > _LONGEST_HEADER:
            continue
        line = text[start:passed]
        sign = next((sign for sign in _CELLS if sign in line.strip()), "|")
        # The first name may follow other text, such as the quote that opens a string.
        header = [name.rpartition('"')[2] for _, name in _split(line, 0, sign)]
        if not (columns := secret_columns(header, label_of)):
            continue
        heading = markup[start:passed].lower()
        is_ruled = "</th>" in heading and "</td>" not in heading
        for row in _LINE.finditer(text, passed):
            if _RULE.fullmatch(row[0]):
                is_ruled = is_ruled or bool(row[0].strip())
                continue
            cells = _split(row[0], row.start(), sign)
            is_cut_short = row.end() == len(text) and 1 < len(cells) < len(header)
            if (len(cells) != len(header) and not is_cut_short) or row[0].startswith("("):
                break
            if len(header) == 1 and not is_ruled:
                break
            # With no rule under it, the line may be code, or one row of names and values.
            is_doubtful = not is_ruled and (
                sign == "  " or ", " in line or line[0] in " |" or min(columns) == 0
            )
            yield from _hits(cells, columns, is_doubtful)
            passed = row.end()


def _split(line: str, offset: int, sign: str) -> list[Cell]:
    return [_cell(offset + cell.start(), cell[0]) for cell in _CELLS[sign].finditer(line)]


def _items(row: re.Match[str]) -> list[Cell]:
    return [_cell(item.start(), item[0]) for item in _ITEMS.finditer(row.string, *row.span(1))]


def in_brackets(text: str, positions: list[int], label_of: LabelOf) -> Iterator[Hit]:
    """Names in brackets, then values in brackets: `(name, password) VALUES ('a', 'b')`."""
    passed = 0
    for position in positions:
        if position < passed:
            continue
        least = max(passed, position - _LONGEST_HEADER)
        start = max(text.rfind("(", least, position), text.rfind("[", least, position))
        passed = position
        if start < 0 or not (names := _NAMES.match(text, start, start + _LONGEST_HEADER)):
            continue
        passed = max(passed, end := names.end())
        header = [name.strip().strip("\"'`") for name in names[0][1:-1].split(",")]
        is_sql = not text.startswith(",", end)
        columns = secret_columns(header, label_of)
        while columns and (row := _ROW.match(text, end, end + 4096)):
            yield from _hits(_items(row), columns, not is_sql and min(columns) == 0)
            passed = end = row.end()


def in_quoted_rows(text: str) -> Iterator[Hit]:
    """A row without the names of its columns, as a database's error or dump has it."""
    for row in _QUOTED_ROW.finditer(text):
        for start, value in _items(row):
            if looks_like_password(value) and value.count("-") != 4:  # a UUID
                yield Hit(start, start + len(value), echoes=False)
