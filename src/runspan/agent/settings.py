"""Fits a request's settings to a model that would refuse them as they are given."""

import re
from typing import Any

# By the model's name, since a gateway at any address may pass the request on to its maker.
_OPENAI_REASONER = re.compile(r"(o\d|gpt-[5-9](\.\d+)?)(-|$)")
_REASONS_UNLESS_TOLD = re.compile(r"gpt-(5\.6(-(sol|terra|luna))?|6-(sol|luna))(-\d{4}-.*)?")
_GEMINI_WITHOUT_SAMPLING = re.compile(r"gemini-(3\.5-flash-lite|3\.[6-9]|[4-9])")

_SAMPLING = {"temperature", "top_p"}
# Reasoning would also use up a `max_tokens` that was meant for the answer.
_WITHOUT_REASONING = {"tools", "max_tokens", "logprobs", "top_logprobs", *_SAMPLING}
_WITHOUT_REASONING |= {"frequency_penalty", "presence_penalty"}


def fitted(settings: dict[str, Any]) -> dict[str, Any]:
    """The arguments to send to Chat Completions. Those for any other model stay as they are."""
    model = str(settings["model"])
    if _GEMINI_WITHOUT_SAMPLING.match(model):
        return {name: value for name, value in settings.items() if name not in _SAMPLING}
    if not _OPENAI_REASONER.match(model):
        return settings
    given = {name: value for name, value in settings.items() if value is not None}
    if _REASONS_UNLESS_TOLD.fullmatch(model) and given.keys() & _WITHOUT_REASONING:
        given.setdefault("reasoning_effort", "none")
    if "max_tokens" in given:
        given.setdefault("max_completion_tokens", given.pop("max_tokens"))
    return given
