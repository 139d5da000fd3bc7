"""Which HTTP requests are model calls, and the format of each, by its path and its body."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import unquote

from runspan.usage.tokens import as_dict, as_list
from runspan.wire import bedrock_runtime, cohere, gemini, jobs, media, ollama
from runspan.wire.anthropic_messages import Messages
from runspan.wire.background import BackgroundResponse, FetchedResponse
from runspan.wire.exchange import Exchange
from runspan.wire.gemini_interactions import Interaction
from runspan.wire.openai_chat import ChatCompletions, Completions, Embeddings
from runspan.wire.openai_responses import Responses
from runspan.wire.rerank import Rerank

Body = Mapping[str, Any]


class Endpoint(NamedTuple):
    """One kind of request that spends money."""

    path: str
    """How the path ends. `*` stands for one segment."""
    exchange: Callable[[Body], Exchange | None]
    """Gives None for a request that is free after all."""
    shape: str | None = None
    """The keys that its body has: each word is one, or a choice of several joined by `|`.

    With None, only a provider's own client or host can make a request this one.
    With no words, the path tells by itself.
    """
    provider: str = "openai"
    """Whose format it is."""


def _responses(body: Body) -> Exchange:
    return (BackgroundResponse if body.get("background") is True else Responses)(body)


def _interaction(body: Body) -> Exchange:
    is_job = body.get("agent") or body.get("background")
    return (jobs.HostedAgent if is_job else Interaction)(body)


def _predict(body: Body) -> Exchange | None:
    first = as_dict(next(iter(as_list(body.get("instances"))), None))
    if "content" in first:
        return gemini.EmbedContent(body)
    return media.PredictedImages(body) if "prompt" in first else jobs.Job(body)


def _streamed(exchange: Callable[[Body], Exchange]) -> Callable[[Body], Exchange]:
    return lambda body: exchange({**body, "stream": True})


def _if(key: str, exchange: Callable[[Body], Exchange]) -> Callable[[Body], Exchange | None]:
    """For a path that only stores something unless its body has one of these keys."""
    return lambda body: exchange(body) if any(map(body.get, key.split("|"))) else None


def _session_events(body: Body) -> Exchange | None:
    # No limit may keep a caller from telling an agent to stop.
    kinds = [str(as_dict(event).get("type")) for event in as_list(body.get("events"))]
    only_stops = kinds and all(kind.endswith((".interrupt", ".cancel")) for kind in kinds)
    return None if only_stops else jobs.HostedAgent(body)


def _moderation(body: Body) -> Exchange | None:
    return jobs.Classification(body) if "mistral" in str(body.get("model")) else None


def _of(provider: str, *endpoints: Endpoint) -> list[Endpoint]:
    return [endpoint._replace(provider=provider) for endpoint in endpoints]


# Of two that a path fits, the first whose shape fits too is taken.
_POSTED = [
    *_of(
        "ollama",
        Endpoint("api/chat", ollama.Chat, "model messages"),
        Endpoint("api/generate", ollama.Generate, "model prompt"),
        Endpoint("api/embed", ollama.Embed, "model input"),
        Endpoint("api/embeddings", ollama.Embed, "model prompt"),
    ),
    Endpoint("chat/completions", ChatCompletions, "messages"),
    Endpoint("completions", Completions, "model prompt"),
    Endpoint("responses", _responses, "model input|previous_response_id|conversation|prompt"),
    Endpoint("responses/compact", Responses, "model"),
    Endpoint("responses/*/cancel", FetchedResponse),
    Endpoint("embeddings", Embeddings, "model input"),
    Endpoint("images/generations", media.Images, "prompt"),
    Endpoint("images", media.Images),  # OpenRouter's
    Endpoint("images/edits", media.Images, "model prompt"),
    Endpoint("images/variations", media.Images, "model"),
    Endpoint("audio/speech", media.Speech, "model input"),
    Endpoint("audio/transcriptions", media.Transcription, "model"),
    Endpoint("audio/translations", media.Transcription, "model"),
    Endpoint("rerank", Rerank, "model query documents"),
    Endpoint("decisions", jobs.Decision, "model questions"),
    Endpoint("batches", jobs.Batch, "input_file_id endpoint"),
    Endpoint("videos", jobs.Video, "model prompt"),
    *(Endpoint(f"videos/{action}", jobs.Video) for action in ("edits", "extensions", "*/remix")),
    Endpoint("videos/generations", jobs.Video, "model prompt"),
    Endpoint("async/chat/completions", jobs.Job, "request"),  # Perplexity's
    Endpoint("fine-tunes", jobs.Job, "model training_file"),  # Together's
    Endpoint("multimodalembeddings", jobs.Embedding, "model inputs"),  # Voyage's
    Endpoint("contextualizedembeddings", Embeddings, "model inputs"),
    Endpoint("threads/runs", jobs.HostedAgent, "assistant_id"),
    Endpoint("threads/*/runs", jobs.HostedAgent, "assistant_id"),
    Endpoint("runs/*/submit_tool_outputs", jobs.HostedAgent, "tool_outputs"),
    Endpoint("threads/*/runs/*/submit_tool_outputs", jobs.HostedAgent),
    Endpoint("agents/sessions", _if("input|events", jobs.HostedAgent)),
    Endpoint("agents/sessions/*/events", _session_events),
    Endpoint("agents/automations/*/invocations", jobs.HostedAgent),
    *(
        Endpoint(path, jobs.Job)
        for path in (
            *("fine_tuning/jobs", "fine_tuning/alpha/graders/run", "evals/*/runs", "containers"),
            *("realtime/calls", "realtime/calls/*/accept"),
            *("live/sessions", "live/sessions/*/accept", "live/sessions/*/fork"),
        )
    ),
    *_of(
        "anthropic",
        Endpoint("messages", Messages, "model messages"),
        Endpoint("messages/batches", jobs.Batch),
        Endpoint("sessions", _if("initial_events", jobs.HostedAgent)),
        Endpoint("sessions/*/events", _session_events),
        Endpoint("deployments/*/run", jobs.HostedAgent),
        Endpoint("dreams", jobs.Job),
    ),
    *_of(
        "gcp.gemini",
        Endpoint("*:generateContent", gemini.GenerateContent, "contents"),
        Endpoint("*:streamGenerateContent", _streamed(gemini.GenerateContent), "contents"),
        Endpoint("*:embedContent", gemini.EmbedContent, "content"),
        Endpoint("*:batchEmbedContents", gemini.EmbedContent, "requests"),
        Endpoint("*:batchGenerateContent", jobs.Batch, ""),
        Endpoint("*:asyncBatchEmbedContent", jobs.Batch, ""),
        Endpoint("*:predictLongRunning", jobs.Video, "instances"),
        # TensorFlow Serving and KServe have `models/*:predict` too.
        Endpoint("publishers/google/models/*:predict", _predict, "instances"),
        Endpoint("models/*:predict", _predict),
        Endpoint("interactions", _interaction, "model|agent input"),
        Endpoint("triggers/*/executions", jobs.HostedAgent),
        Endpoint("batchPredictionJobs", jobs.Batch),
        *(Endpoint(path, jobs.Job) for path in ("cachedContents", "tuningJobs", "tunedModels")),
    ),
    *_of(
        "gcp.vertex_ai",
        Endpoint("*:rawPredict", Messages, "anthropic_version messages"),
        Endpoint("*:streamRawPredict", Messages, "anthropic_version messages"),
        Endpoint("*:rawPredict", ChatCompletions, "model messages"),
        Endpoint("*:streamRawPredict", ChatCompletions, "model messages"),
    ),
    *_of(
        "aws.bedrock",
        Endpoint("model/*/converse", bedrock_runtime.Conversation, "messages|promptVariables"),
        Endpoint("model/*/converse-stream", _streamed(bedrock_runtime.Conversation), ""),
        Endpoint("model/*/invoke", bedrock_runtime.invocation),
        Endpoint("model/*/invoke-with-response-stream", _streamed(bedrock_runtime.invocation), ""),
    ),
    *_of(
        "cohere",
        Endpoint("v2/chat", cohere.Chat, "model messages"),
        Endpoint("v1/chat", cohere.OlderChat, "model message"),
        Endpoint("v1/generate", cohere.Generate),
        Endpoint("v1/summarize", cohere.Generate),
        Endpoint("embed", cohere.Embed, "model input_type"),
        Endpoint("classify", jobs.Classification),
        Endpoint("embed-jobs", jobs.Batch),
        Endpoint("parse", media.Ocr),
        Endpoint("finetuning/finetuned-models", jobs.Job),
    ),
    *_of(
        "mistral",
        Endpoint("agents/completions", ChatCompletions, "agent_id messages"),
        Endpoint("fim/completions", ChatCompletions, "model prompt"),
        Endpoint("ocr", media.Ocr, "model document"),
        Endpoint("batch/jobs", jobs.Batch),
        *(
            Endpoint(f"conversations{rest}", _if("inputs|from_entry_id", jobs.HostedAgent))
            for rest in ("", "/*", "/*/restart")
        ),
        *(Endpoint(f"{chat}moderations", _moderation) for chat in ("", "chat/")),
        *(Endpoint(f"{chat}classifications", jobs.Classification) for chat in ("", "chat/")),
    ),
    Endpoint("images/embeddings", Embeddings, provider="azure.ai.inference"),
]
_FETCH = Endpoint("responses/*", FetchedResponse)
_BASE = re.compile(
    r"(/openai|/models|/api(/paas)?(?=/v\d))?(/v\d\w*)?"
    r"(/deployments/[^/]+)?(/projects/[^/]+/locations/[^/]+)?"
)
_FREE = re.compile("/count-tokens:|/presets/")  # Claude on Vertex, and OpenRouter
_MODEL_IN_PATH = re.compile(
    r"/(?:deployments|models?|tunedModels|endpoints)/(?!chat/|images/)([^/:]+(?::\d[^/]*)?)[/:]"
)


def _last_word(path: str) -> str:
    return path.rstrip("/").rpartition("/")[2].rpartition(":")[2]


_BY_LAST_WORD: dict[str, list[tuple[re.Pattern[str], Endpoint]]] = {}
for _each in sorted([*_POSTED, _FETCH], key=lambda endpoint: -endpoint.path.count("/")):
    _pattern = re.compile(f"/{_each.path.replace('*', '[^/]+')}/?$")
    _BY_LAST_WORD.setdefault(_last_word(_each.path), []).append((_pattern, _each))


def may_be_model_call(method: str, path: str) -> bool:
    """A quick look, which every HTTP request of the process gets. `path` may be a whole URL."""
    if method == "POST":
        for pattern, _ in _BY_LAST_WORD.get(_last_word(path), ()):
            if pattern.search(path):
                return True
        return "/conversations/" in path
    return method == "GET" and "/responses/" in path


class _Match(NamedTuple):
    endpoint: Endpoint
    is_at_base: bool
    """Nothing but a version, a project or the like comes before the endpoint's own path."""
    model: str | None


@lru_cache(maxsize=256)
def _matches(method: str, path: str) -> list[_Match]:
    path = "/" + path.lstrip("/")
    if _FREE.search(path):
        return []
    named = _MODEL_IN_PATH.search(path)
    model = unquote(named[1]) if named else None
    return [
        _Match(endpoint, bool(_BASE.fullmatch(path[: found.start()])), model)
        for pattern, endpoint in _BY_LAST_WORD.get(_last_word(path), []) + _BY_LAST_WORD["*"]
        if method == ("GET" if endpoint is _FETCH else "POST") and (found := pattern.search(path))
    ]


def recognise(
    method: str, path: str, read_body: Callable[[], Body | None], *, from_provider: bool
) -> tuple[Exchange, str] | None:
    """A model call's exchange and the provider whose format it is in; None for any other request.

    `read_body` gives None if that cannot be read. `from_provider` says that the client or the host
    is a provider's own, so that a path of theirs needs no shape to prove it.
    """
    matches = [
        match
        for match in _matches(method, path)
        if match.endpoint.shape is not None
        or match.endpoint.exchange is FetchedResponse
        or (from_provider and match.is_at_base)
    ]
    body = read_body() if matches else None
    for endpoint, is_at_base, model in matches:
        request = body or {}
        if model and ("*" in endpoint.path or not request.get("model")):
            request = {**request, "model": model}
        if (from_provider and is_at_base) or _is_proved(endpoint, path, request, body is None):
            exchange = endpoint.exchange(request)
            return None if exchange is None else (exchange, endpoint.provider)
    return None


def _is_proved(endpoint: Endpoint, path: str, request: Body, is_unread: bool) -> bool:
    if endpoint.exchange is FetchedResponse:
        return "/responses/resp_" in path
    if endpoint.shape is None:
        return False
    if is_unread:  # as when a proxy passes it on
        return endpoint.path == "chat/completions" or endpoint.path.endswith("enerateContent")
    for choice in endpoint.shape.split():
        if not any(_is_usual(key, request.get(key)) for key in choice.split("|")):
            return False
    return True


def _is_usual(key: str, value: object) -> bool:
    if key == "messages":
        return isinstance(value, list) and all("role" in as_dict(each) for each in value[:1])
    return isinstance(value, str) if key == "model" else value is not None
