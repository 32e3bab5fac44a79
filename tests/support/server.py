"""A git remote over HTTP, on loopback."""

import contextlib
import functools
import http.server
import threading


@contextlib.contextmanager
def serving(folder, public):
    """Serve a folder over HTTP, to everybody or only to those who send a password."""

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if public or self.headers["Authorization"]:
                return super().do_GET()
            self.send_response(401)
            self.send_header("WWW-Authenticate", "Basic")
            return self.end_headers()

    handler = functools.partial(Handler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://me:pass@127.0.0.1:{server.server_port}/remote.git"
        server.shutdown()
