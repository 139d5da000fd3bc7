"""Amounts of spending: checked as the user gives them, and worded for a refusal."""

import math
from numbers import Integral
from typing import NamedTuple


class Amount(NamedTuple):
    """What a call counts for under token and cost caps."""

    tokens: int = 0
    cost: float = 0.0

    def plus(self, other: "Amount", times: int = 1) -> "Amount":
        return Amount(self.tokens + other.tokens * times, round(self.cost + other.cost * times, 12))


NOTHING = Amount()


def check_amounts(holder: object, kind: type, *names: str) -> None:
    for name in names:
        if (value := getattr(holder, name)) is None:
            continue
        is_number = isinstance(value, kind) and not isinstance(value, bool)
        if not is_number or math.isnan(value) or value < 0:
            wanted = "a whole number" if kind is Integral else "a number"
            raise ValueError(f"{name} must be {wanted} of 0 or more, not {value!r}")


def figure(number: float) -> str:
    """Never in scientific notation, which small sums of dollars would get."""
    return f"{float(number):.9f}".rstrip("0").rstrip(".")


def reached(limit: str, allowed: float, used: float) -> str:
    return f"hit its limit {limit}={figure(allowed)}: {figure(round(used, 6) or used)} used"
