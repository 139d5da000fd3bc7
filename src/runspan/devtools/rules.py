"""The kinds of finding: what each is called, what usually causes it, and what to do about it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Final, NamedTuple

import orjson

from runspan.devtools.masking import mask_name
from runspan.events.flat import Event
from runspan.usage.tokens import count

ERROR: Final = "error"
WARN: Final = "warn"

LOOP_WITH_SAME_RESULT = 3
LOOP_WITH_ANY_RESULT = 5
STORM_RETRIES = 3
GROWTH_FACTOR = 4
GROWTH_TOKENS = 8000

Found = Iterator[tuple[int, str]]
"""The position of each step at fault, with a note."""


class Rule(NamedTuple):
    severity: str
    title: str
    """`{}` stands for the step's tool, model or exception."""
    cause: str
    fix: str
    find: Callable[[Sequence[Event], list[int], list[int]], Found] | None = None
    """Takes a run's events, and the positions of its model calls and of its tool calls.

    A rule without it names one way in which a step has failed, which `findings` tells apart.
    """


def _loops(events: Sequence[Event], _: list[int], tool_calls: list[int]) -> Found:
    if len(tool_calls) < LOOP_WITH_SAME_RESULT:
        return
    alike: dict[str, list[int]] = {}
    for position in tool_calls:
        get = events[position].get
        if (arguments := get("params")) is not None:
            call = get("run_id"), get("tool"), arguments
            try:
                # Decoded, since each of orjson's results holds on to a buffer of 4 kB.
                key = orjson.dumps(call, None, orjson.OPT_SORT_KEYS).decode()
            except orjson.JSONEncodeError:  # too deep, or text that UTF-8 cannot hold
                continue
            alike.setdefault(key, []).append(position)
    for positions in alike.values():
        if len(positions) >= LOOP_WITH_SAME_RESULT:
            results = [events[at].get("result") for at in positions[:LOOP_WITH_ANY_RESULT]]
            stuck = results.count(results[-1]) >= LOOP_WITH_SAME_RESULT
            if stuck or len(positions) >= LOOP_WITH_ANY_RESULT:
                yield positions[1], f"the same call was made {len(positions)} times"


def _retry_storm(events: Sequence[Event], model_calls: list[int], _: list[int]) -> Found:
    retries, first_retried = 0, -1
    for position in model_calls:
        event = events[position]
        if "retries" in event or event.get("status") == "error":
            retries += count(event.get("retries")) or 0
            retries += event.get("status") == "error" and position != model_calls[-1]
            first_retried = position if first_retried < 0 else first_retried
    if retries >= STORM_RETRIES:
        yield first_retried, f"{retries} attempts failed and were made again"


def _growth(events: Sequence[Event], model_calls: list[int], _: list[int]) -> Found:
    sized = [
        (position, size)
        for position in model_calls
        if type(usage := events[position].get("usage")) is dict
        and type(size := usage.get("prompt_tokens")) is int
        and size > 0
    ]
    if all(size < GROWTH_TOKENS for _, size in sized):
        return
    recent: dict[tuple[str | None, str | None], list[int]] = {}
    for position, size in sized:
        get = events[position].get
        sizes = recent.setdefault((mask_name(get("run_id")), mask_name(get("model"))), [])
        before = min(sizes[-3:], default=size)
        if size >= GROWTH_FACTOR * before and size - before >= GROWTH_TOKENS:
            yield position, f"the prompt went from {before:,} to {size:,} tokens"
            return
        sizes.append(size)


RULES: Final = {
    "run_exception": Rule(
        ERROR,
        "The run raised {}",
        "An exception left the run's own code and nothing caught it.",
        "Fix the line that raised it, or catch the exception there and let the agent go on.",
    ),
    "limit_hit": Rule(
        ERROR,
        "The run hit a limit",
        "Its allowance of calls, tokens, cost or time was used up, or could not be checked.",
        "Fix any cause that is named. Else raise the limit, or tell the model when to stop.",
    ),
    "model_auth": Rule(
        ERROR,
        "The provider refused the credentials",
        "The API key is missing, wrong or revoked, or may not use this model.",
        "Set a valid key for this provider, and check that the base URL is that provider's.",
    ),
    "model_rate_limit": Rule(
        ERROR,
        "The provider's rate limit was hit",
        "The account went past its requests or tokens a minute, or has no quota left.",
        "Make fewer calls at once and retry with backoff, or raise the account's quota.",
    ),
    "context_overflow": Rule(
        ERROR,
        "The prompt did not fit the model's context",
        "The history and tool results grew past the model's context window.",
        "Shorten tool results, drop or summarise old messages, or use a larger window.",
    ),
    "model_error": Rule(
        ERROR,
        "The call to {} failed",
        "The provider could not be reached, or rejected the request.",
        "Retry a timeout or a 5xx with backoff. For a 4xx, correct what the message names.",
    ),
    "tool_failed": Rule(
        ERROR,
        "Tool {} failed",
        "The tool raised or reported an error, so the model never got its result.",
        "Call the tool alone with these arguments and fix what fails, or give it a fallback.",
    ),
    "invalid_tool_arguments": Rule(
        ERROR,
        "Tool {} got invalid arguments",
        "The model's arguments do not match the tool's parameters.",
        "Spell out each parameter's type and format in the tool's description, with an example.",
    ),
    "step_failed": Rule(
        ERROR,
        "Step {} failed",
        "A retrieval, memory or other step raised or reported an error.",
        "Run that step alone with the same input, and check the service behind it.",
    ),
    "reply_truncated": Rule(
        ERROR,
        "The reply was cut off",
        "The model reached its output limit before it had finished.",
        "Raise max_tokens, or ask for a shorter answer.",
    ),
    "reply_filtered": Rule(
        ERROR,
        "The reply was filtered",
        "The provider's content filter stopped the reply, or the model refused.",
        "Reword the prompt or the tool result that set it off, and handle a refusal in code.",
    ),
    "empty_retrieval": Rule(
        WARN,
        "A search found nothing",
        "Nothing matched the query, so the model went on without sources.",
        "Check that the index is filled, then loosen the filters or the score threshold.",
    ),
    "tool_blocked": Rule(
        WARN,
        "Tool {} was blocked",
        "A permission rule, hook or approval stopped the call.",
        "Allow the call if it is wanted. If not, stop offering the tool to the model.",
    ),
    "tool_partial": Rule(
        WARN,
        "Tool {} gave a partial result",
        "The tool did only part of its work, and the model may take that for the whole.",
        "Have the tool say what is missing, or page through the rest.",
    ),
    "repeated_call": Rule(
        WARN,
        "Tool {} was called in a loop",
        "The result does not give the model what it needs, so it asks again.",
        "Make the result say plainly what to do next, and cap the run with max_tool_calls.",
        _loops,
    ),
    "retry_storm": Rule(
        WARN,
        "Model calls were retried again and again",
        "The provider kept failing or throttling, and each attempt added a wait.",
        "Make fewer calls at once, lower max_retries, or fall back to another model.",
        _retry_storm,
    ),
    "context_growth": Rule(
        WARN,
        "The context grew fast",
        "Large tool results or an unpruned history are sent again with every call.",
        "Trim what the steps before this call return, or summarise old messages.",
        _growth,
    ),
    "stream_interrupted": Rule(
        WARN,
        "The reply was interrupted",
        "The caller stopped reading, or the connection closed, before the reply ended.",
        "Read the stream to its end, and look for an early break, timeout or disconnect.",
    ),
    "unknown_usage": Rule(
        WARN,
        "Token usage is unknown",
        "The provider sent no counts, so the run's tokens and cost are too low.",
        'Ask for them: on an OpenAI stream, pass stream_options={"include_usage": True}.',
    ),
    "summarize_failed": Rule(
        WARN,
        "The history could not be summarised",
        "The summarising call failed, so the history was not compacted as planned.",
        "Check the summarising model's key, limits and context window.",
    ),
    "rag_contextualize_failed": Rule(
        WARN,
        "A chunk could not be given its context",
        "The contextualising call failed, so the bare chunk was used.",
        "Check the contextualising model, then index the document again.",
    ),
    "rag_query_transform_failed": Rule(
        WARN,
        "The query could not be rewritten",
        "The rewriting call failed, so the search used the query as typed.",
        "Check the rewriting model's key and limits.",
    ),
    "index_sync_pending": Rule(
        WARN,
        "The index is behind its store",
        "A write to the index failed, so searches may miss recent items.",
        "Check the index's backend, then reconcile the pending items.",
    ),
}
