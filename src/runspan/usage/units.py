"""What a call is billed for beside its counts of tokens."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from runspan.usage.tokens import as_dict, count, long_writes_in

Units = Mapping[str, float]
"""Amounts under genai-prices' names, such as `web_searches`. One that it lacks has no price."""
Conditions = tuple[tuple[str, str], ...]
"""What a request was billed under, as genai-prices names it: `(("service_tier", "flex"),)`."""

UNLISTED = "unlisted_charges"
"""Stands for anything that is billed on top of tokens, and that no catalogue has a name for."""

_ON_TOP_OF_TOKENS = frozenset({"web_searches", "storage_searches", "code_executions", UNLISTED})
_MODALITY = re.compile(r"(input|output|cache)_(text|audio|image|video)_(read_)?tokens")

# The units that are counted in a reply's usage, and in the details of its input and its output.
_BESIDE_TOTALS = {
    "prompt_audio_seconds": "input_audio_seconds",  # Mistral
    "num_search_queries": "web_searches",  # Perplexity
    "citation_tokens": UNLISTED,
    "num_sources_used": UNLISTED,  # xAI
    "num_server_side_tools_used": UNLISTED,
}
_OF_INPUT = {
    "audio_tokens": "input_audio_tokens",
    "image_tokens": "input_image_tokens",
    "video_tokens": "input_video_tokens",
    "web_search_requests": "web_searches",  # litellm
    "google_maps_grounding_requests": UNLISTED,
}
_OF_OUTPUT = {"audio_tokens": "output_audio_tokens", "image_tokens": "output_image_tokens"}
_SERVER_TOOLS = {
    "web_search_requests": "web_searches",
    "code_execution_requests": "code_executions",
}
_FREE_SERVER_TOOLS = ("web_fetch_requests", "tool_search_requests")
_CONDITIONS = ("service_tier", "speed", "inference_geo")


def conditions_in(**values: object) -> Conditions:
    return tuple([(name, value.lower()) for name, value in values.items() if type(value) is str])


def billing_in(usage: Mapping[str, Any]) -> tuple[dict[str, float], Conditions]:
    """The units and conditions in a usage of OpenAI's shape, Anthropic's, or a mix of them."""
    get = usage.get
    inputs = as_dict(get("prompt_tokens_details") or get("input_tokens_details"))
    outputs = as_dict(get("completion_tokens_details") or get("output_tokens_details"))
    written = get("cache_creation") or inputs.get("cache_write_tokens_details")
    written = written or inputs.get("cache_creation_token_details")  # litellm
    units = long_writes_in(written) if written else {}
    for counts, known in ((usage, _BESIDE_TOTALS), (inputs, _OF_INPUT), (outputs, _OF_OUTPUT)):
        for name in counts:
            if name in known and counts[name] and (amount := count(counts[name])):
                units[known[name]] = amount
    if tools := get("server_tool_use"):
        for name, given in as_dict(tools).items():
            if name not in _FREE_SERVER_TOOLS and (amount := count(given)):
                units[_SERVER_TOOLS.get(name, UNLISTED)] = amount
    if usage.keys().isdisjoint(_CONDITIONS):
        return units, ()
    return units, conditions_in(**{name: get(name) for name in _CONDITIONS})


@lru_cache(maxsize=128)
def is_modality(unit: str) -> bool:
    """Whether it counts some of a call's tokens, which cost as the rest unless they have a rate."""
    return _MODALITY.fullmatch(unit) is not None


def is_tokens(unit: str) -> bool:
    return unit.endswith("_tokens")


def replace_tokens(units: Units) -> bool:
    """Whether a call may be billed for these, such as seconds or pages, and for no tokens."""
    return any(not is_tokens(unit) and unit not in _ON_TOP_OF_TOKENS for unit in units)


def seconds_in(seconds: Any, *parts: str) -> dict[str, Any] | None:
    """A billed duration of audio, as units. `parts` are the narrower units that it fills."""
    is_duration = type(seconds) in (int, float) and 0 <= seconds < 2**48
    return dict.fromkeys(("audio_seconds", *parts), seconds) if is_duration else None


def reported_cost(usage: Mapping[str, Any]) -> object:
    """The dollars that a reply's usage states, if it does."""
    if (ticks := count(usage.get("cost_in_usd_ticks"))) is not None:  # xAI
        return ticks / 1e10
    cost = usage.get("cost")  # a number from OpenRouter, an object from Perplexity
    if usage.get("is_byok") is True and isinstance(cost, int | float):
        # With the user's own key, OpenRouter's cost is only its fee.
        upstream = as_dict(usage.get("cost_details")).get("upstream_inference_cost")
        return cost + upstream if isinstance(upstream, int | float) else None
    return cost.get("total_cost") if isinstance(cost, dict) else cost
