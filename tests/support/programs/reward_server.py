"""Answers each request with its run and node, and can be told to misbehave."""

import argparse
import http.server
import os
import random
import signal
import socket
import sys
import time

parser = argparse.ArgumentParser()
parser.add_argument("port", type=int)
parser.add_argument("--host", default="0.0.0.0")
parser.add_argument("--loading", type=float, default=0, help="seconds in which it listens, and answers with 503")
parser.add_argument("--stubborn", action="store_true", help="it goes on after TERM")
parser.add_argument("--talkative", action="store_true")
options = parser.parse_args()


def on_term(*_):
    print("server got TERM")
    if not options.stubborn:
        sys.exit(3)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path == "/crash":
            print("the model has crashed", file=sys.stderr)
            os._exit(7)
        if self.path == "/quit":
            os._exit(0)
        self.send_response(200 if time.time() > loaded else 503)
        self.end_headers()
        self.wfile.write(f"{os.environ['RUNPACK_RUN_ID']} {socket.gethostname()}".encode())
        print(f"served reward={random.random()}")


signal.signal(signal.SIGTERM, on_term)
time.sleep(1)  # a step that did not wait would find nobody
server = http.server.HTTPServer((options.host, options.port), Handler)
server.timeout, loaded = 0.2, time.time() + options.loading
print(f"listening (port {options.port})")
while True:
    server.handle_request()
    if options.talkative:
        print("still here")
