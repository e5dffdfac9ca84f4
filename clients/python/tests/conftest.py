"""These tests need a server at WORKMESH_URL and its database at DATABASE_URL: `scripts/test clients` provides both."""

import contextlib
import os
import socket
import socketserver
import threading
import time
from urllib.parse import urlsplit

import pytest

import workmesh

PATIENCE = 90


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)
    return value


@pytest.fixture
def client():
    with workmesh.Client() as client:
        yield client


@pytest.fixture
def queue(request):
    return request.node.name.replace("[", ".").rstrip("]")


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        upstream = urlsplit(os.environ["WORKMESH_URL"])
        with socket.create_connection((upstream.hostname, upstream.port)) as server:
            threading.Thread(target=self.copy, args=(self.request, server, False), daemon=True).start()
            self.copy(server, self.request, True)

    def copy(self, source, sink, is_answer):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if is_answer and self.server.answers_to_lose:
                    self.server.answers_to_lose -= 1
                    break
                sink.sendall(data)
            sink.shutdown(socket.SHUT_WR)


@pytest.fixture
def flaky():
    """A way to the server that loses the next `answers_to_lose` answers, after their requests took effect."""
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as relay:
        relay.daemon_threads, relay.answers_to_lose = True, 0
        relay.client = workmesh.Client(f"127.0.0.1:{relay.server_address[1]}")
        threading.Thread(target=relay.serve_forever, args=(0.01,), daemon=True).start()
        yield relay
        relay.shutdown()
