"""Whatever image a team has builds, runs with its own ENV and PATH, and is not built twice."""

import base64
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

from runpack.freeze.image.bases import registry as registries
from tests.system.image.teams import LOGIN


def test_a_registry_that_hands_out_tokens_gets_the_login_only_for_that(monkeypatch):
    """The public registries work this way, and the one of these tests does not."""
    digest, logins = "sha256:" + "1" * 64, {}

    class Registry(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.headers["Authorization"] == "Bearer granted" else 401)
            self.send_header("WWW-Authenticate", f'Bearer realm="http://{host}/token",scope="repository:a/b:pull"')
            self.send_header("Docker-Content-Digest", digest)
            self.end_headers()

        def do_GET(self):
            logins[self.path] = base64.b64decode(self.headers["Authorization"].split()[1])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"token": "granted"}')

    for name, value in LOGIN.items():
        monkeypatch.setenv(name, value)
    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        host = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert str(registries.resolve(f"{host}/a/b:1")) == f"{host}/a/b@{digest}"
        server.shutdown()
    assert logins == {"/token?scope=repository%3Aa%2Fb%3Apull": b"team:open sesame"}
