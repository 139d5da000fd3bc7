"""What a call is billed for beside its counts of tokens."""

import re
from collections.abc import Mapping
from functools import lru_cache

Units = Mapping[str, float]
"""Amounts under genai-prices' names, such as `web_searches`. One that it lacks has no price."""
Conditions = tuple[tuple[str, str], ...]
"""What a request was billed under, as genai-prices names it: `(("service_tier", "flex"),)`."""

UNLISTED = "unlisted_charges"
"""Stands for anything that is billed on top of tokens, and that no catalogue has a name for."""

_ON_TOP_OF_TOKENS = frozenset({"web_searches", "storage_searches", "code_executions", UNLISTED})
_MODALITY = re.compile(r"(input|output|cache)_(text|audio|image|video)_(read_)?tokens")


@lru_cache(maxsize=128)
def is_modality(unit: str) -> bool:
    """Whether it counts some of a call's tokens, which cost as the rest unless they have a rate."""
    return _MODALITY.fullmatch(unit) is not None


def is_tokens(unit: str) -> bool:
    return unit.endswith("_tokens")


def replace_tokens(units: Units) -> bool:
    """Whether a call may be billed for these, such as seconds or pages, and for no tokens."""
    return any(not is_tokens(unit) and unit not in _ON_TOP_OF_TOKENS for unit in units)
