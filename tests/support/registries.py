"""Servers on loopback that play the parts of a registry which the one of the tests lacks."""

import base64
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.stack.engine import LOGIN

AUTH = base64.b64encode(":".join(LOGIN.values()).encode()).decode()
IDENTITY_TOKEN, GRANTED = "refresh+me/=", "Bearer granted"


@dataclass(frozen=True)
class Asked:
    method: str
    host: str
    path: str
    fields: dict  # of the query or the form
    headers: dict

    @property
    def authorization(self):
        return self.headers.get("Authorization")


@contextmanager
def serving(answer):
    """Yields HOST:PORT and the list of requests. `answer` makes a status, headers and a body of each."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            url, form = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
            seen.append(asked := Asked(self.command, host, url.path, dict(parse_qsl(form or url.query)), self.headers))
            status, headers, body = answer(asked)
            self.send_response(status)
            for name, value in ({"Content-Length": len(body)} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(b"" if self.command == "HEAD" else body)

        do_HEAD = do_GET = do_POST = respond

        def handle(self):
            if self.rfile.peek(1)[:1].isalpha():  # clients try TLS first, which has no line to wait for
                super().handle()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield host, seen
        finally:
            server.shutdown()


def with_tokens(answer):
    """Guards `answer` as spec/auth/token.md and oauth.md of distribution/distribution describe."""

    def guarded(asked):
        if asked.path == "/token" and asked.method == "POST":
            wanted = {"grant_type": "refresh_token", "refresh_token": IDENTITY_TOKEN, "service": "tests"}
            is_valid = wanted.items() <= asked.fields.items() and "client_id" in asked.fields
            return (200, {}, b'{"access_token": "granted"}') if is_valid else (400, {}, b'{"error": "invalid_grant"}')
        if asked.path == "/token":
            return (200, {}, b'{"token": "granted"}') if asked.authorization == f"Basic {AUTH}" else (401, {}, b"")
        if asked.authorization != GRANTED:
            return 401, {"WWW-Authenticate": f'Bearer realm="http://{asked.host}/token",service="tests"'}, b""
        return answer(asked)

    return guarded


def auth_file(host, **entry):
    return json.dumps({"auths": {host: entry or {"auth": AUTH}}})


def registries_conf(prefix, mirror):
    return f'[[registry]]\nlocation = "{prefix}"\n[[registry.mirror]]\nlocation = "{mirror}"\n'
