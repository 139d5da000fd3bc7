"""A way of calling a model, and the pieces that read its result, sync or async."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import AsyncExitStack, asynccontextmanager
from operator import attrgetter
from typing import Any, NamedTuple

QUESTION = "my private question"
MESSAGES = [{"role": "user", "content": QUESTION}]
GPT = {"model": "gpt-4o-mini", "messages": MESSAGES}


class Form(NamedTuple):
    provider: str
    connect: Callable[[str], Any]
    ask: Callable[[Any], Any]
    """Takes the client, and makes the call."""
    reply: Any
    read: Callable[[Any], Any]
    """A coroutine function that uses up what `ask` gave, and returns all that it saw."""
    tokens: tuple = (100, 20)
    error_type: str | None = None
    """Of a refused call's span, where it is not the exception's class."""

    async def use(self, client):
        return await self.read(await settled(self.ask(client)))

    def call(self, url):
        async def connect_and_use():
            async with connected(self, url) as client:
                return await self.use(client)

        return asyncio.run(connect_and_use())


@asynccontextmanager
async def connected(form, url):
    """A form's client. Some can be had only in a block, which `connect` then gives."""
    client = form.connect(url)
    if inspect.isasyncgenfunction(getattr(client, "func", None)):
        async with client as client:
            yield client
    else:
        yield client


async def settled(value):
    return await value if inspect.isawaitable(value) else value


async def whole(result):
    return [result]


async def chunks(stream):
    if hasattr(stream, "__aiter__"):
        return [type(stream), *[chunk async for chunk in stream]]
    return [type(stream), *stream]


async def parsed(read, raw):
    return [type(raw), raw.headers["content-type"], *await read(await settled(raw.parse()))]


async def within(read, manager):
    async with AsyncExitStack() as stack:
        if hasattr(manager, "__aenter__"):
            return await read(await stack.enter_async_context(manager))
        return await read(stack.enter_context(manager))


async def part(name, read, source):
    found = source[name] if isinstance(source, dict) else getattr(source, name)
    return await read(await settled(found()) if inspect.ismethod(found) else found)


async def body(result):
    return [type(result["body"]), result["body"].read()]


async def raw_body(result):
    with result["body"] as raw:
        return [type(raw), raw.read()]


async def proxied(response):
    http = response.http_response
    is_async = inspect.iscoroutinefunction(response.close)
    _, *pieces = await chunks(http.aiter_raw() if is_async else http.iter_raw())
    return [b"".join(pieces)]


def asking(method, request, **more):
    return lambda client: attrgetter(method)(client)(**request, **more)
