"""A model provider's WebSocket server on a free loopback port."""

import json
import logging
import ssl
import threading
from contextlib import suppress
from typing import NamedTuple

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from tests.support.secrets import PASSWORD

KEY = f"house-style-{PASSWORD}"
"""In no format that would be masked by its look alone."""
_QUIET = logging.Logger("socket server", logging.CRITICAL)


class Close(NamedTuple):
    code: int = 1000
    reason: str = ""


class SocketServer:
    """Sends `greeting` to a client, and `answer(event)` for each message: events or a `Close`."""

    def __init__(self, answer, greeting=(), *, secure=False):
        self.answer, self.greeting, self.received = answer, greeting, []
        ours = self.client_context = None
        if secure:
            import trustme

            authority, ours = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
            authority.issue_cert("127.0.0.1").configure_cert(ours)
            authority.configure_trust(theirs := ssl.create_default_context())
            self.client_context = theirs
        self._server = serve(self._handle, "127.0.0.1", 0, ssl=ours, logger=_QUIET, max_size=None)
        self.port = self._server.socket.getsockname()[1]
        self.url = f"ws{'s' * secure}://127.0.0.1:{self.port}"
        self.http_url = self.url.replace("ws", "http")

    def _handle(self, socket):
        with suppress(ConnectionClosed):
            self._send(socket, self.greeting)
            for message in socket:
                self.received.append(message)
                try:
                    event = json.loads(message)
                except ValueError:
                    event = {}
                self._send(socket, self.answer(event) or ())

    def _send(self, socket, events):
        for event in events:
            if isinstance(event, Close):
                socket.close(*event)
            else:
                socket.send(event if isinstance(event, str | bytes) else json.dumps(event))

    def types(self):
        return [json.loads(message).get("type") for message in self.received]

    def openai(self, asynchronous=False):
        import openai

        kind = openai.AsyncOpenAI if asynchronous else openai.OpenAI
        return kind(
            api_key=KEY, base_url=f"{self.http_url}/v1", websocket_base_url=f"{self.url}/v1"
        )

    def __enter__(self):
        threading.Thread(target=self._serve, daemon=True).start()
        return self

    def _serve(self):
        with suppress(OSError, ValueError):  # it was shut down before it began
            self._server.serve_forever()

    def __exit__(self, *_):
        self._server.shutdown()


def in_turn(*answers):
    """An `answer` that gives each of `answers` once, and then nothing."""
    left = iter(answers)
    return lambda _: next(left, ())
