"""`runspan budgets`: what each budget has used."""

import argparse
import os
import time
from typing import Any

from runspan.budget import books
from runspan.budget.orders import NANOS, Account, Balance, BudgetUse, Read
from runspan.cli import reading
from runspan.devtools import wording
from runspan.devtools.masking import mask_name
from runspan.guard import RunspanError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "source",
        nargs="?",
        default=os.environ.get("RUNSPAN_BUDGET_URL") or str(books.DEFAULT_FOLDER / books.FILE_NAME),
        help="a file or a Redis address (default: $RUNSPAN_BUDGET_URL, or the local file)",
    )
    parser.add_argument("--all", action="store_true", help="also the periods that are over")
    reading.add_json_option(parser)


def main(arguments: argparse.Namespace) -> int:
    accounts = [
        (account, balance)
        for account, balance in _read(arguments.source)
        if arguments.all or account.resets_at is None or account.resets_at > time.time()
    ]
    accounts.sort(key=lambda pair: (-pair[1].nanos, pair[0].name))
    rows = [_row(*pair) for pair in accounts]
    if arguments.json:
        reading.print_json(rows)
    elif rows:
        from runspan.devtools import terminal

        heads = ["budget", "period", ">cost", ">tokens", ">calls", "resets (UTC)"]
        terminal.print_table(terminal.new_console(), heads, [_cells(row) for row in rows])
    else:
        reading.note("no budget has been used in its current period")
    return 0


def _read(source: str) -> list[tuple[Account, Balance]]:
    url = source if "://" in source else f"sqlite:///{source}"
    if url.startswith("sqlite:///") and not os.path.isfile(path := url.removeprefix("sqlite:///")):
        raise RunspanError(f"there is no file of budgets at {path}")
    try:
        return books.books_at(url).ask(Read(None), patience=None)  # type: ignore[no-any-return]
    except (ValueError, ImportError) as error:
        raise RunspanError(str(error)) from None


def _row(account: Account, balance: Balance) -> dict[str, Any]:
    use, nanos = BudgetUse.of(account, balance), account.max_nanos
    return {
        "key": mask_name(account.key),
        "period": account.name.partition("/")[0],
        **use._replace(resets_at=use.resets_at and use.resets_at.isoformat())._asdict(),  # type: ignore[arg-type]
        "max_cost_usd": None if nanos is None else nanos / NANOS,
        "max_tokens": account.max_tokens,
        "max_llm_calls": account.max_calls,
    }


def _cells(row: dict[str, Any]) -> list[tuple[str, str]]:
    cells = [(row["key"], "bold"), (row["period"], "")]
    for name, word in (("cost_usd", wording.dollars), ("tokens", wording.tokens)):
        cells.append(_share(row[name], row[f"max_{name}"], word, row["partial"]))
    cells.append(_share(row["llm_calls"], row["max_llm_calls"], wording.tokens, False))
    return [*cells, ((row["resets_at"] or "never")[:16].replace("T", " "), "dim")]


def _share(used: float, cap: float | None, word: Any, is_partial: bool) -> tuple[str, str]:
    if cap is None:
        return word(used, is_partial), ""
    return f"{word(used, is_partial)} of {word(cap, False)}", "red" * (used >= cap)
