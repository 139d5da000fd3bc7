"""An HTTP server on a free loopback port, for as long as a `with` block lasts."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        """Clients that hang up early are what many tests are about."""


class LoopbackServer:
    """Subclasses answer in `handle(handler, body)`."""

    def __init__(self, port=0):
        owner = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_POST(self):
                owner.handle(self, self.rfile.read(int(self.headers.get("content-length", 0))))

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self._server = _Server(("127.0.0.1", port), Handler)
        self.port = self._server.server_port
        self.url = f"http://127.0.0.1:{self.port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()


def respond(handler, status, body, headers=()):
    """`body` is bytes, or a list of bytes to send as chunks, where None cuts the connection."""
    handler.send_response_only(status)  # with no date, which some SDKs quote in their errors
    for name, value in dict(headers).items():
        handler.send_header(name, value)
    if isinstance(body, bytes):
        handler.send_header("content-length", str(len(body)))
        handler.end_headers()
        handler.wfile.write(body)
        return
    handler.send_header("transfer-encoding", "chunked")
    handler.end_headers()
    for chunk in body:
        if chunk is None:
            handler.close_connection = True
            return
        handler.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
    handler.wfile.write(b"0\r\n\r\n")
