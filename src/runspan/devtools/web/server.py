"""The HTTP side of the page: who may ask, how much they may send, and the headers of an answer."""

import hmac
import ipaddress
import socket
import sys
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from socketserver import TCPServer
from typing import Any
from urllib.parse import parse_qsl

import orjson

from runspan.devtools.web.api import MAX_UPLOAD_BYTES, Api, Refusal
from runspan.devtools.web.files import MEDIA_TYPES, content_policy, static_files
from runspan.guard import RunspanError, contain

_POLICY = content_policy(scripts="'self'", styles="'self'", connections="'self'")
_HEADERS = {
    "Content-Security-Policy": f"{_POLICY}; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "strict-origin",  # the first address holds the token
    "Cache-Control": "no-store",
}
_NEEDS_TOKEN = (
    "Open the whole address that `runspan ui` printed in its terminal when it started. "
    "It ends in ?token=…, which this browser then remembers."
)


class PageServer(ThreadingHTTPServer):
    request_queue_size = 64  # a browser asks for all the page's files at once

    def __init__(self, api: Api, host: str, port: int, token: str) -> None:
        self.api, self.host, self.token = api, host.strip("[]").lower(), token
        if ":" in self.host:
            self.address_family = socket.AF_INET6
        try:
            super().__init__((self.host, port), _Handler)
        except (OSError, OverflowError) as error:
            reason = getattr(error, "strerror", None) or error
            raise RunspanError(
                f"cannot listen on {host}:{port}: {reason}. Choose another --host or --port"
            ) from error
        self._address = ipaddress.ip_address(self.socket.getsockname()[0])

    def server_bind(self) -> None:
        TCPServer.server_bind(self)  # HTTPServer's own adds a reverse lookup, which can hang
        self.server_port = self.server_address[1]

    @property
    def url(self) -> str:
        """The address to open, with the token."""
        host = "localhost" if self._address.is_unspecified else self.host
        host = f"[{host}]" if ":" in host else host
        return f"http://{host}:{self.server_port}/?token={self.token}"

    @property
    def is_private(self) -> bool:
        return self._address.is_loopback

    def answers_to(self, authority: str) -> bool:
        """Any other name may be a web site's, pointed at this machine to read its traces.

        The port is not compared, since a tunnel or a container may forward another.
        """
        name, _, port = authority.lower().rpartition(":")
        name = (name if port.isdecimal() else authority.lower()).strip("[]")
        try:
            address = ipaddress.ip_address(name)
        except ValueError:
            return bool(name) and name in (self.host, "localhost")
        return address.is_loopback or address == self._address or self._address.is_unspecified

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # a tab that closed is no error
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = 60
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        try:
            self._answer()
        except (ConnectionError, TimeoutError):
            raise
        except Refusal as refusal:
            self._refuse(refusal)
        except RunspanError as error:
            self._send_json(HTTPStatus.UNPROCESSABLE_ENTITY, {"error": str(error)})
        except Exception as error:  # its message is withheld, since it might quote a key
            contain("answering the page", error)
            message = f"runspan failed with {type(error).__name__}; its terminal says where"
            self._send_json(HTTPStatus.INTERNAL_SERVER_ERROR, {"error": message})

    do_POST = do_GET

    def _answer(self) -> None:
        path, _, query_text = self.path.partition("?")
        self._check_caller(is_entry=(self.command, path) == ("GET", "/"))
        api, query = self.server.api, dict(parse_qsl(query_text))
        file_name = path.removeprefix("/") or "index.html"
        if self.command != "GET" or file_name not in static_files():
            self._check_token(query)
        match self.command, path:
            case "GET", "/api/settings":
                self._send_json(HTTPStatus.OK, api.settings())
            case "GET", "/api/runs":
                self._send_json(HTTPStatus.OK, api.runs(query))
            case "GET", "/api/run":
                self._send_json(HTTPStatus.OK, api.run(query))
            case "GET", "/api/step":
                self._send_json(HTTPStatus.OK, api.step(query))
            case "GET", "/api/export":
                saved_as, page = api.export(query)
                disposition = {"Content-Disposition": f'attachment; filename="{saved_as}"'}
                self._send(HTTPStatus.OK, "text/html", page, disposition)
            case "POST", "/api/sources":
                self._send_json(HTTPStatus.OK, api.add_source(query, self._body()))
            case "POST", "/api/diagnose":
                self._send_json(HTTPStatus.OK, api.diagnose(query))
            case "GET", _ if file_name in static_files():
                kind = MEDIA_TYPES[file_name.rpartition(".")[2]]
                self._send(HTTPStatus.OK, kind, static_files()[file_name].encode())
            case _:
                raise Refusal(HTTPStatus.NOT_FOUND, "there is no such page")

    def _check_caller(self, *, is_entry: bool) -> None:
        host = self.headers.get("Host", "")
        if not self.server.answers_to(host):
            raise Refusal(HTTPStatus.FORBIDDEN, "this server answers only its own host name")
        is_own = self.headers.get("Origin", f"http://{host}") == f"http://{host}"
        # A link from elsewhere may lead to the page, which holds no data, and to nothing else.
        site = self.headers.get("Sec-Fetch-Site", "none")
        if not is_own or not (is_entry or site in ("same-origin", "none")):
            raise Refusal(HTTPStatus.FORBIDDEN, "this server answers only its own page")

    def _check_token(self, query: dict[str, str]) -> None:
        """It is never a cookie, which a browser would also send to the host's other ports."""
        given = self.headers.get("Authorization", "").removeprefix("Bearer ") or query.get("token")
        if not hmac.compare_digest((given or "").encode(), self.server.token.encode()):
            raise Refusal(HTTPStatus.UNAUTHORIZED, _NEEDS_TOKEN)

    def _refuse(self, refusal: Refusal) -> None:
        headers = {"WWW-Authenticate": "Bearer"} if refusal.status == 401 else None
        if "text/html" in self.headers.get("Accept", ""):  # a person is looking
            self._send(refusal.status, "text/plain", str(refusal).encode(), headers)
        else:
            body = orjson.dumps({"error": str(refusal)})
            self._send(refusal.status, "application/json", body, headers)

    def _body(self) -> bytes:
        stated = self.headers.get("Content-Length", "")
        if not stated.isdecimal():
            raise Refusal(HTTPStatus.LENGTH_REQUIRED, "the request must state its length")
        if int(stated) > MAX_UPLOAD_BYTES:
            limit = f"{MAX_UPLOAD_BYTES >> 20} MiB"
            message = f"the trace is over {limit}. Open it with: runspan ui FILE"
            raise Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
        return self.rfile.read(int(stated))

    def _send_json(self, status: HTTPStatus, view: object) -> None:
        """None stands for "nothing has changed"."""
        if view is None:
            self._send(HTTPStatus.NO_CONTENT, "application/json", b"")
        else:
            self._send(status, "application/json", orjson.dumps(view))

    def _send(
        self, status: HTTPStatus, kind: str, body: bytes, headers: dict[str, str] | None = None
    ) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        for name, value in (_HEADERS | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """The page asks every second, and would fill the terminal."""
