"""Hosts that speak raw JSON-RPC, on stdio and over HTTP, and the messages that they send."""

import contextlib
import http.client
import json
import os
import queue
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest

MCPGUARD = [sys.executable, "-c", "from mcpguard._cli import main; main()"]
PATIENCE = 60
WAYS = ["stdio", "url", "port"]
"""A stdio client of a stdio server, a stdio client of an HTTP one, and HTTP on both sides."""
each_way = pytest.mark.parametrize(
    "way", [WAYS[0], *(pytest.param(way, marks=pytest.mark.slow) for way in WAYS[1:])]
)
"""For what the one relay does alike on each way. `make test` runs it over stdio alone."""
ENVELOPE = {
    "io.modelcontextprotocol/protocolVersion": "2026-07-28",
    "io.modelcontextprotocol/clientCapabilities": {},
}


def request(request_id, method, params=None, **more):
    params = {} if params is None else {"params": params}
    return {"jsonrpc": "2.0", "id": request_id, "method": method, **params, **more}


def note(method, params=None, **more):
    message = request(None, method, params, **more)
    del message["id"]
    return message


def result(request_id, value, **more):
    return {"jsonrpc": "2.0", "id": request_id, "result": value, **more}


def call(request_id, tool="get_a", arguments=None, modern=False, **more):
    meta = {"_meta": ENVELOPE} if modern else {}
    params = {"name": tool, "arguments": arguments or {}, **meta}
    return request(request_id, "tools/call", params, **more)


def hello(**capabilities):
    info = {"name": "host", "version": "3"}
    params = {"protocolVersion": "2025-11-25", "capabilities": capabilities, "clientInfo": info}
    return request("hello", "initialize", params)


def verdict(response):
    return response["result"].get("_meta", {}).get("mcpguard/decision", {}).get("code", "ran")


def pid(response):
    return int(response["result"]["content"][0]["text"])


def eventually(holds):
    deadline = time.monotonic() + PATIENCE
    while not (value := holds()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


def is_gone(process):
    """One whose parent has died may stay a zombie, where nothing reaps those."""
    if sys.platform == "win32":  # where `os.kill` would end it
        import win32process

        return process not in win32process.EnumProcesses()
    try:
        os.kill(process, 0)
        return ") Z" in Path(f"/proc/{process}/stat").read_text()
    except ProcessLookupError:
        return True
    except FileNotFoundError:
        return False


class Host:
    def __init__(self):
        self.inbox = queue.Queue()

    def read(self):
        return self.inbox.get(timeout=PATIENCE)

    def ask(self, message):
        self.send(message)
        return self.read()

    def open(self, **capabilities):
        response = self.ask(hello(**capabilities))
        self.send(note("notifications/initialized"))
        return response


class StdioHost(Host):
    def __init__(self, process, log):
        super().__init__()
        self.process, self._log = process, log
        self.reader = threading.Thread(target=self._read, daemon=True)

    def send(self, message):
        line = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def leave(self):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        return self.process.wait(PATIENCE)

    def said(self):
        return self._log.read_text()

    def _read(self):
        for line in self.process.stdout:
            self.inbox.put(json.loads(line))


@contextlib.contextmanager
def on_stdio(command, *, reads=True, **options):
    folder = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    with folder, Path(folder.name, "stderr").open("wb") as log:
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": log, **options}
        with subprocess.Popen(command, **options) as process:
            host = StdioHost(process, Path(log.name))
            if reads:
                host.reader.start()
            try:
                yield host
            finally:
                process.terminate()
                host.leave()
                if host.reader.is_alive():
                    host.reader.join()
        assert "\nTraceback" not in host.said() and " never " not in host.said(), host.said()


def gateway(*args, **options):
    return on_stdio([*MCPGUARD, "gateway", *map(str, args)], **options)


@contextlib.contextmanager
def gateway_on_port(*args):
    with gateway("--port", 0, *args) as running:
        eventually(lambda: "/mcp\n" in running.said() or running.process.poll() is not None)
        assert running.said().startswith("mcpguard: serving at"), running.said()
        yield running.said().split()[3]


class HttpHost(Host):
    """`heads` has the status, the type and the session of each response."""

    def __init__(self, url):
        super().__init__()
        self._url, self.headers, self.heads = urlsplit(url), {}, []
        self.connection = None

    def send(self, message, headers=None):
        body = message if isinstance(message, bytes) else json.dumps(message).encode()
        self.http("POST", body, {"Content-Type": "application/json", **(headers or {})})

    def send_without_waiting(self, message):
        """For a request whose response does not begin at once."""

        def send():
            with contextlib.suppress(OSError, http.client.HTTPException):
                self.send(message)

        threading.Thread(target=send, daemon=True).start()

    def post_for_body(self, body):
        """The status and the body of a response that need not be a message."""
        connection = http.client.HTTPConnection(self._url.netloc, timeout=PATIENCE)
        with contextlib.closing(connection):
            headers = {"Content-Type": "application/json", **self.headers}
            connection.request("POST", self._url.path, body, headers)
            response = connection.getresponse()
            return response.status, response.read()

    def http(self, method, body=None, headers=None, path=None):
        connection = http.client.HTTPConnection(self._url.netloc, timeout=PATIENCE)
        accept = {"Accept": "application/json, text/event-stream"}
        headers = {**accept, **self.headers, **(headers or {})}
        connection.request(method, path or self._url.path, body, headers)
        self.socket = connection.sock
        response = connection.getresponse()
        kind, session = response.getheader("Content-Type"), response.getheader("Mcp-Session-Id")
        self.heads.append((response.status, kind, session))
        if session:
            self.headers["Mcp-Session-Id"] = session
        threading.Thread(target=self._read, args=(connection, response, kind), daemon=True).start()
        return response.status

    def _read(self, connection, response, kind):
        broken = contextlib.suppress(OSError, http.client.HTTPException)
        with contextlib.closing(connection), response, broken:
            if kind == "application/json" and response.status != 202:
                self.inbox.put(json.loads(response.read()))
            elif kind == "text/event-stream":
                for line in response:
                    if line.startswith(b"data: ") and line[6:].strip():
                        self.inbox.put(json.loads(line[6:]))
                    elif line.startswith(b"id: "):
                        self.inbox.put(line.decode().strip())
