"""HTTP servers on loopback."""

import contextlib
import functools
import http.client
import http.server
import json
import socket
import threading


@contextlib.contextmanager
def listening(handler):
    """Yield the address of a server that has this handler."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def answering(answer):
    """Serve what `answer(request, body)` returns: a status, some JSON or text, and headers."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
            status, content, headers = answer(self, json.loads(body or "null"))
            data = (content if isinstance(content, str) else json.dumps(content)).encode()
            self.send_response(status)
            usual = {"Content-Type": "application/json", "Content-Length": len(data)}
            for header in {**usual, **headers}.items():
                self.send_header(*header)
            self.end_headers()
            with contextlib.suppress(ConnectionError):  # The client may have given up.
                self.wfile.write(data)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    return listening(Handler)


@contextlib.contextmanager
def serving(folder, public):
    """Serve a folder with a git remote, to everybody or only to those who send a password."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if public or self.headers["Authorization"]:
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            return self.end_headers()

    with listening(functools.partial(Handler, directory=folder)) as address:
        yield f"{address.replace('//', '//me:pass@')}/remote.git"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_healthy(address):
    connection = http.client.HTTPConnection(address.removeprefix("http://"), timeout=10)
    with contextlib.suppress(OSError), contextlib.closing(connection):
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False
