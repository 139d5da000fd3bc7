"""CPU time that runspan adds at each HTTP client, to a model call and to any other request.

Run from the repository's root, with httpx, httpx2, requests and aiohttp installed:
taskset -c 0 python -m benchmarks.http_clients
"""

import asyncio
import multiprocessing
import tempfile
import timeit
from contextlib import chdir
from functools import partial

import aiohttp
import httpx
import httpx2
import requests

import runspan
from benchmarks import twins
from benchmarks.provider_cases import CHUNKS
from tests.support.forms import GPT
from tests.support.model_server import ModelServer, chat_completion, chat_stream

PATH = "/v1/chat/completions"
OTHER = "https://shop.example/api/v2/customers/8841/orders?page=2"


def serve(addresses):
    stream = chat_stream([f" word{number}" for number in range(CHUNKS)])
    stream = stream._replace(
        body=[c.replace(b'": ', b'":').replace(b", ", b",") for c in stream.body]
    )
    with ModelServer() as server:
        server.replies(lambda request: stream if request.json()["stream"] else chat_completion())
        addresses.put(server.url)
        multiprocessing.Event().wait()


def with_httpx(package, url, body):
    client = package.Client()

    def call():
        with client.stream("POST", url, json=body) as response:
            return list(response.iter_lines())

    return call if body["stream"] else partial(client.post, url, json=body)


def with_requests(url, body):
    post = partial(requests.Session().post, url, json=body, stream=body["stream"])
    return lambda: list(post().iter_lines())


def with_aiohttp(url, body):
    loop = asyncio.new_event_loop()
    session = aiohttp.ClientSession(loop=loop)
    loop.set_exception_handler(lambda *_: None)  # it is left open until the process ends

    async def call():
        async with session.post(url, json=body) as response:
            return [line async for line in response.content]

    return lambda: loop.run_until_complete(call())


def other_requests():
    """With each client's sending cut out, since its noise is far above what is measured."""
    prepared = requests.Request("POST", OTHER, json={}).prepare()
    for name, owner, method, instance, arguments in [
        ("httpx", httpx.Client, "send", httpx.Client(), [httpx.Request("POST", OTHER)]),
        ("httpx2", httpx2.Client, "send", httpx2.Client(), [httpx2.Request("POST", OTHER)]),
        ("requests", requests.Session, "send", requests.Session(), [prepared]),
        ("aiohttp", aiohttp.ClientSession, "_request", None, ["POST", OTHER]),
    ]:

        def send(*_, **__):
            pass

        send.__module__ = name
        setattr(owner, method, send)
        instance = instance or type("Session", (), {method: None})()
        scope = {"sender": instance, "arguments": arguments}

        def timed(owner=owner, method=method, scope=scope):
            setattr(type(scope["sender"]), method, vars(owner)[method])
            call = f"sender.{method}(*arguments, stream=False)"
            return min(timeit.repeat(call, globals=scope, number=20_000, repeat=9)) * 50

        bare = timed()
        runspan.init(exporters=[])
        print(f"| {name} | {timed() - bare:.1f} |")
        runspan.uninstrument()


def main():
    server = multiprocessing.Process(target=serve, args=[addresses := multiprocessing.Queue()])
    server.start()
    url = addresses.get() + PATH
    print("| Client | Short call: bare, added µs | Stream: bare, added µs |\n|---|---|---|")
    for name, make in {
        "httpx": partial(with_httpx, httpx),
        "httpx2": partial(with_httpx, httpx2),
        "requests": with_requests,
        "aiohttp": with_aiohttp,
    }.items():
        cells = []
        for stream, calls in ((False, 40), (True, 10)):
            make_call = partial(make, url, GPT | {"stream": stream})
            took = twins.compare(make_call, lambda: runspan.init().flush, calls=calls, batches=20)
            cells.append(f"{took['bare']:,.0f}, {took['added']:,.0f}")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)
    server.terminate()
    print("\n| Any other request | Added µs |\n|---|---|")
    other_requests()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        main()
