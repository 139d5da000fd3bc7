"""The other tracers, each set up as its own manual says, with every address on loopback.

A set-up takes the `Application` and returns a function that undoes it, if the peer has one.
Imports wait until then, because importing is how some peers patch.
"""

import os
from collections.abc import Callable
from contextlib import ExitStack
from importlib import import_module
from typing import NamedTuple

OTEL = "opentelemetry.instrumentation"


class Peer(NamedTuple):
    set_up: Callable
    shows: tuple[str, ...] = ()
    """Names of spans that prove it to be at work."""
    sees: int = 0
    """How many of its spans hold a model call's usage, when it is alone."""
    given_provider: bool = True
    """The application sets a tracer provider for it. The rest bring their own, or use none."""
    undoes: bool = True

    @property
    def steps(self):
        return ("provider", "peer") if self.given_provider else ("peer",)


def instrumentors(module, *classes, **options):
    def set_up(app):
        made = [getattr(import_module(module), name)() for name in classes]
        for instrumentor in made:
            instrumentor.instrument(raise_exception_on_conflict=True, **options)
        return lambda: [instrumentor.uninstrument() for instrumentor in made]

    return set_up


def logfire(one_client):
    def set_up(app):
        import logfire

        # It also exports to OTEL_EXPORTER_OTLP_ENDPOINT.
        advanced = logfire.AdvancedOptions(base_url=app.url)
        logfire.configure(send_to_logfire=False, console=False, advanced=advanced)
        app.traced = logfire.instrument
        undo = ExitStack()
        for client in (app.client, app.async_client) if one_client else (None,):
            undo.enter_context(logfire.instrument_openai(client))
        return undo.close

    return set_up


def langfuse(app):
    from langfuse import Langfuse, observe
    from langfuse.openai import openai  # noqa: F401

    Langfuse(public_key="pk", secret_key="sk", base_url=os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"])
    app.traced = lambda name: observe(name=name)


def sentry(app):
    import sentry_sdk
    from sentry_sdk.integrations.openai import OpenAIIntegration
    from sentry_sdk.integrations.threading import ThreadingIntegration

    sentry_sdk.init(
        os.environ["OTEL_EXPORTER_OTLP_ENDPOINT"].replace("//", "//key@") + "/1",
        traces_sample_rate=1.0,
        shutdown_timeout=60,
        # With Pydantic AI installed, its integration would switch OpenAI's off.
        auto_enabling_integrations=False,
        integrations=[OpenAIIntegration(), ThreadingIntegration()],
    )
    app.traced = lambda name: sentry_sdk.trace(name=name)


def pydantic_ai(app):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    Agent.instrument_all()
    model = OpenAIChatModel(app.model, provider=OpenAIProvider(openai_client=app.async_client))
    agent = Agent(model, name="helper")

    async def ask_async():
        return (await agent.run(app.prompt)).output

    async def stream():
        async with agent.run_stream(app.prompt) as reply:
            return await reply.get_output()

    app.ask_async = ask_async
    app.ask = lambda: app.wait(ask_async())
    app.stream = lambda: app.wait(stream())
    return lambda: Agent.instrument_all(False)


def nothing(app):
    pass


LOGFIRE_SPAN = "Chat Completion with {request_data[model]!r}"
CHAT = "chat gpt-4o-mini"
BEDROCK = "chat amazon.nova-micro-v1:0"
SQL = "SELECT :memory:"

PEERS = {
    "nobody": Peer(nothing, undoes=False),
    "logfire": Peer(logfire(one_client=False), (LOGFIRE_SPAN,), 6, given_provider=False),
    "logfire-client": Peer(logfire(one_client=True), (LOGFIRE_SPAN,), 6, given_provider=False),
    "langfuse": Peer(langfuse, ("OpenAI-generation",), 6, given_provider=False, undoes=False),
    "sentry": Peer(sentry, (CHAT,), 6, given_provider=False, undoes=False),
    "sentry-and-provider": Peer(sentry, (CHAT,), 6, undoes=False),
    "openinference": Peer(
        instrumentors("openinference.instrumentation.openai", "OpenAIInstrumentor"),
        ("ChatCompletion",),
        6,
    ),
    "openllmetry": Peer(instrumentors(f"{OTEL}.openai", "OpenAIInstrumentor"), ("openai.chat",), 6),
    "genai": Peer(instrumentors(f"{OTEL}.genai.openai", "OpenAIInstrumentor"), (CHAT,), 6),
    "pydantic-ai": Peer(pydantic_ai, (CHAT, "invoke_agent helper"), 6),
    "threading": Peer(instrumentors(f"{OTEL}.threading", "ThreadingInstrumentor")),
    "httpx": Peer(
        # openai's own requests go through httpx2.
        instrumentors(f"{OTEL}.httpx", "HTTPXClientInstrumentor", "HTTPX2ClientInstrumentor"),
        ("GET", "POST"),
    ),
    "requests": Peer(instrumentors(f"{OTEL}.requests", "RequestsInstrumentor"), ("GET",)),
    "botocore": Peer(instrumentors(f"{OTEL}.botocore", "BotocoreInstrumentor"), (BEDROCK,), 1),
    "sqlalchemy": Peer(instrumentors(f"{OTEL}.sqlalchemy", "SQLAlchemyInstrumentor"), (SQL,)),
    "logging": Peer(
        instrumentors(f"{OTEL}.logging", "LoggingInstrumentor", inject_trace_context=True)
    ),
    # The command sets up the provider and every entry point before the program starts.
    "opentelemetry-instrument": Peer(
        nothing,
        ("ChatCompletion", "openai.chat", CHAT, BEDROCK, SQL, "GET", "POST"),
        19,
        given_provider=False,
        undoes=False,
    ),
}

WITHOUT_PROVIDER = [name for name, peer in PEERS.items() if peer.given_provider and peer.undoes]
"""The instrumentors, which use whichever provider there is."""


def in_both_orders(peer, steps=None, runspan="runspan"):
    """The cases, each (peer, *steps), in which `init()` comes after the peer and before it."""
    steps = steps or PEERS[peer].steps
    return [(peer, *steps, runspan), (peer, runspan, *steps)]
