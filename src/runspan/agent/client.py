"""A thin client for any server that speaks OpenAI's Chat Completions."""

import asyncio
import os
import weakref
from collections.abc import AsyncGenerator
from typing import Any, NamedTuple

from runspan.agent.reply import LLMResponse, Message, as_response
from runspan.agent.settings import fitted


class _Preset(NamedTuple):
    base_url: str | None
    key_variables: tuple[str, ...]
    model: str | None


_PRESETS = {
    # With no address, the SDK reads OPENAI_BASE_URL.
    "openai": _Preset(None, ("OPENAI_API_KEY",), "gpt-6-luna"),
    "deepseek": _Preset("https://api.deepseek.com/v1", ("DEEPSEEK_API_KEY",), "deepseek-flash"),
    "anthropic": _Preset(
        "https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY",), "claude-haiku-4-5"
    ),
    "gemini": _Preset(
        "https://generativelanguage.googleapis.com/v1beta/openai",
        ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
        "gemini-3.5-flash-lite",
    ),
    "ollama": _Preset("http://localhost:11434/v1", (), None),
}
_Clients = dict[asyncio.AbstractEventLoop, tuple[Any, AsyncGenerator[None, None]]]


class LLMClient:
    """`provider` is one of openai, deepseek, anthropic, gemini and ollama."""

    def __init__(
        self,
        provider: str,
        model: str | None = None,
        api_key: str | None = None,
        base_url: str | None = None,
    ) -> None:
        if provider not in _PRESETS:
            raise ValueError(
                f"unknown provider {provider!r}: use one of {', '.join(_PRESETS)}, "
                "or 'openai' with base_url= for any compatible server"
            )
        preset = _PRESETS[provider]
        self.provider, self.base_url = provider, base_url or preset.base_url
        self.model = model or preset.model
        if not self.model:
            raise ValueError(f"{provider} has no default model: pass model=")
        api_key = api_key or next(filter(None, map(os.environ.get, preset.key_variables)), None)
        if not api_key and preset.key_variables:
            variables = " or ".join(preset.key_variables)
            raise ValueError(f"no API key for {provider}: set {variables}, or pass api_key=")
        self._api_key = api_key or provider
        try:
            import openai
        except ImportError as error:
            raise ImportError("LLMClient needs the openai package: pip install openai") from error
        self._sdk = openai
        self._clients: _Clients = {}
        # Held from outside until then, or the collector would take sockets from under their loop.
        weakref.finalize(self, self._clients.clear).atexit = False

    async def chat(self, messages: list[Message], **kwargs: Any) -> LLMResponse:
        """`kwargs` go to the SDK's `chat.completions.create`, fitted to what the model takes."""
        if kwargs.get("stream"):
            raise ValueError("chat() returns a whole reply; call stream() for pieces")
        completion = await self._create(messages, kwargs)
        if not any(getattr(completion, "choices", None) or ()):
            reason = getattr(completion, "error", None) or "it has no choices"
            raise self._sdk.OpenAIError(f"{self.provider} sent no reply: {reason}")
        return as_response(completion)

    async def stream(
        self, messages: list[Message], **kwargs: Any
    ) -> AsyncGenerator[str | LLMResponse, None]:
        """Pieces of text as they arrive, and then the whole `LLMResponse`."""
        options = {"stream_options": {"include_usage": True}, **kwargs, "stream": True}
        assembly = _Assembly()
        async with await self._create(messages, options) as chunks:
            async for chunk in chunks:
                if text := assembly.add(chunk.model_dump(exclude_none=True, warnings=False)):
                    yield text
        yield assembly.finish()

    async def _create(self, messages: list[Message], options: dict[str, Any]) -> Any:
        # Connections belong to the loop that opened them, so each loop has a client.
        loop = asyncio.get_running_loop()
        if loop not in self._clients:
            client = self._sdk.AsyncOpenAI(api_key=self._api_key, base_url=self.base_url)
            if self.provider != "openai":  # the SDK reads these from OPENAI_* variables
                client.organization = client.project = None
            keeper = _keep_open(client, self._clients)
            self._clients[loop] = client, keeper
            await anext(keeper)
        completions = self._clients[loop][0].chat.completions
        return await completions.create(
            messages=messages, **fitted({"model": self.model, **options})
        )

    def __repr__(self) -> str:
        return f"LLMClient({self.provider!r}, {self.model!r})"


async def _keep_open(client: Any, clients: _Clients) -> AsyncGenerator[None, None]:
    """A loop closes a generator that is dropped, or open at shutdown, and so closes the client."""
    try:
        yield
    finally:
        clients.pop(asyncio.get_running_loop(), None)
        await client.close()


class _Assembly:
    """A reply, as its chunks arrive."""

    def __init__(self) -> None:
        self._reply = LLMResponse()
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._calls: dict[object, dict[str, Any]] = {}

    def add(self, chunk: dict[str, Any]) -> str:
        reply = self._reply
        reply.model = chunk.get("model") or reply.model
        reply.usage = chunk.get("usage") or reply.usage
        reply.service_tier = chunk.get("service_tier") or reply.service_tier
        choice = next(iter(chunk.get("choices") or ()), None) or {}
        reply.finish_reason = choice.get("finish_reason") or reply.finish_reason
        delta = choice.get("delta") or {}
        for fragment in delta.get("tool_calls") or ():
            # Gemini leaves the index out, and sends each call whole.
            key = fragment.pop("index", (len(self._calls),))
            call = self._calls.setdefault(key, {"type": "function", "function": {}})
            function, part = call["function"], fragment.pop("function", {})
            function["name"] = part.get("name") or function.get("name", "")
            function["arguments"] = function.get("arguments", "") + part.get("arguments", "")
            call |= {name: value for name, value in fragment.items() if value}
        if "reasoning_content" in delta:
            self._reasoning.append(delta["reasoning_content"])
        self._text.append(delta.get("content") or delta.get("refusal", ""))
        return self._text[-1]

    def finish(self) -> LLMResponse:
        reply = self._reply
        reply.content = "".join(self._text)
        reply.reasoning_content = "".join(self._reasoning) if self._reasoning else None
        reply.tool_calls = list(self._calls.values()) or None
        return reply
