"""A JSON-RPC server that does what each message tells it to, and writes down what it gets.

A message's `play` lists what to send in return: messages, or one of the acts in
`ScriptedServer.perform`. Without one, a request gets a plain answer. As a script it serves stdio,
given the path of its log and a behaviour.
"""

import contextlib
import http.server
import json
import os
import queue
import select
import subprocess
import sys
import threading
import time
from pathlib import Path

VERSION = "io.modelcontextprotocol/protocolVersion"
ZONE = {"type": "string", "x-mcp-header": "Zone"}
ARGUMENTS = {"zone": ZONE, "vmid": {}, "path": {}}
TOOLS = [
    {"name": "get_a", "inputSchema": {"type": "object", "properties": ARGUMENTS}, "x-new": 1},
    {"name": "delete_a", "inputSchema": {"type": "object"}},
]


class ScriptedServer:
    def __init__(self, server_log, behaviour="both"):
        self.server_log, self.behaviour = Path(server_log), behaviour
        self.first = True

    def hear(self, payload):
        """What to send in return."""
        with self.server_log.open("a") as server_log:
            print(json.dumps(payload), file=server_log)
        if isinstance(payload, list):
            return [[self.answer(message) for message in payload if "id" in message]]
        first, self.first = self.first, False
        if self.behaviour == "slow" and first:
            time.sleep(1)
        if payload.get("method") != "initialize":
            if self.behaviour == "brittle" and first:
                sys.exit("expected initialize")
            if self.behaviour == "silent" and payload.get("method") == "server/discover":
                return []
        if self.behaviour == "asks" and payload.get("method") == "tools/list":
            asked = [{"jsonrpc": "2.0", "id": name, "method": name} for name in ("ping", "x/y")]
            return [*asked, self.answer(payload)]
        if "play" in payload:
            return payload["play"]
        match payload:
            case {"params": {"arguments": {"play": list(items)}}}:  # under any id
                return [{"jsonrpc": "2.0", "id": payload["id"], **item} for item in items]
        return [self.answer(payload)] if {"id", "method"} <= payload.keys() else []

    def answer(self, request):
        params = request["params"] if isinstance(request.get("params"), dict) else {}
        modern = VERSION in params.get("_meta", {})
        info = {"name": "scripted_server", "version": "7"}
        capabilities = {"tools": {"listChanged": True}}
        odd = [{"name": "odd", "inputSchema": {"type": "array"}}] if self.behaviour == "odd" else []
        result = {
            "initialize": {
                "protocolVersion": params.get("protocolVersion"),
                "capabilities": capabilities,
                "serverInfo": info,
            },
            "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": capabilities},
            "tools/list": {"tools": TOOLS + odd},
            "tools/call": {"content": [{"type": "text", "text": str(os.getpid())}]},
            "ping": {},
        }.get(request["method"])
        if self.behaviour in ("cursor", "loop") and request["method"] == "tools/list":
            last = "cursor" in params and self.behaviour == "cursor"
            result = {"tools": TOOLS[1:]} if last else {"tools": TOOLS[:1], "nextCursor": ""}
        if modern and result is not None:
            result = {**result, "resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        body = {"result": result}
        if result is None or (modern and self.behaviour not in ("both", "new")):
            body = {"error": {"code": -32601, "message": "Method not found"}}
        elif self.behaviour == "new" and not modern:
            data = {"supported": ["2026-07-28"], "requested": "2025-11-25"}
            body = {"error": {"code": -32022, "message": "Unsupported version", "data": data}}
        if self.behaviour.startswith("new-"):  # as in "new-32602", with the code for older clients
            refusal = {"error": {"code": int(self.behaviour[3:]), "message": "No"}}
            body = {"result": result} if modern else refusal
        return {"jsonrpc": "2.0", "id": request["id"], **body}

    def perform(self, item):
        """The text to send for one item of a play, if any."""
        match item:
            case {"act": "write", "text": text}:
                return text
            case {"act": "flood", "id": request_id, "size": size}:
                return json.dumps({"jsonrpc": "2.0", "id": request_id, "result": {"x": "x" * size}})
            case {"act": "chatter", "count": count}:
                note = {"jsonrpc": "2.0", "method": "x/chatter", "params": {"x": "x" * 100_000}}
                for _ in range(count):
                    print(json.dumps(note), flush=True)
                    self.server_log.with_suffix(".count").open("a").write("x")
            case {"act": "log", "count": count}:
                print(("y" * 200 + "\n") * count, file=sys.stderr, flush=True)
            case {"act": "spawn"}:
                child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(120)"])
                return json.dumps({"jsonrpc": "2.0", "method": "x/child", "params": [child.pid]})
            case {"act": "exit"}:
                os._exit(3)
            case {"act": "sleep"}:
                time.sleep(120)
            case _:
                return json.dumps(item)


def heard(server_log):
    path = Path(server_log)
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def command(server_log, behaviour="both"):
    return [sys.executable, __file__, str(server_log), behaviour]


@contextlib.contextmanager
def over_http(server_log, behaviour="both", *, sessions=True, events=False):
    """Yields the server, which has a `url`, its `sessions` and the `headers` of each POST.

    What a request plays goes on its own stream, and what a response plays on the stream of the
    latest request. What a notification plays goes on the GET stream. The act "break" ends a stream,
    for the client to resume, "cut" breaks its connection, and "raw" ends it with a text. With
    `events`, plain answers come on a stream too.

    `get_statuses` are the answers to the next GETs, and `lost_status` is for an unknown session.
    `gets` counts the GETs, and `streams` has the request id of each stream that is open.
    """
    scripted_server, unasked, streams, closing = (
        ScriptedServer(server_log, behaviour),
        queue.Queue(),
        [],
        False,
    )

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            payload = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.headers.append({name.lower(): value for name, value in self.headers.items()})
            if self.path in server.moved:
                return self.head(307, {"Location": server.moved[self.path]})
            session = self.headers["Mcp-Session-Id"]
            if session and session not in server.sessions:
                return self.head(server.lost_status)
            items = scripted_server.hear(payload)
            if isinstance(payload, dict) and not {"id", "method"} <= payload.keys():
                for item in items:
                    (unasked if "method" in payload else streams[-1]).put(item)
                return self.head(202)
            headers = {}
            if sessions and "protocolVersion" in str(items) and "result" in items[0]:
                server.opened += 1
                headers["Mcp-Session-Id"] = f"session-{server.opened}"
                server.sessions.add(headers["Mcp-Session-Id"])
            if "play" not in payload and events:
                self.head(200, {**headers, "Content-Type": "text/event-stream"})
                return self.wfile.write(f": wait\r\rdata: {json.dumps(items[0])}\r\r".encode())
            if "play" not in payload:
                status = 400 if "error" in items[0] else 200
                self.head(status, {**headers, "Content-Type": "application/json"})
                return self.wfile.write(json.dumps(items[0]).encode())
            if items and items[0].get("act") == "status":
                self.head(items[0]["status"])
                return self.wfile.write(b"not JSON")
            streams.append(queue.Queue())
            for item in items:
                streams[-1].put(item)
            is_cut = any(item.get("act") == "cut" for item in items)
            self.stream(streams[-1], payload["id"], {"Content-Length": "9999"} if is_cut else {})

        def do_GET(self):
            server.gets += 1
            if server.get_statuses:
                return self.head(server.get_statuses.pop(0))
            self.stream(streams[-1] if self.headers["Last-Event-ID"] else unasked)

        def do_DELETE(self):
            server.sessions.discard(self.headers["Mcp-Session-Id"])
            self.head(200 if sessions else 405)

        def stream(self, items, request_id=None, headers=None):
            server.streams.append(request_id)
            try:
                self.head(200, {"Content-Type": "text/event-stream", **(headers or {})})
                self.play(items, request_id)
            finally:
                server.streams.remove(request_id)

        def play(self, items, request_id):
            while not closing:
                try:
                    item = items.get(timeout=0.02)
                except queue.Empty:
                    if select.select([self.connection], [], [], 0)[0]:  # the client has hung up
                        return
                    continue
                if item.get("act") in ("break", "cut"):
                    mark = item.get("event", 1)
                    return self.wfile.write(b"id: %d\r\nretry: 10\r\ndata: \r\n\r\n" % mark)
                if item.get("act") == "raw":
                    return self.wfile.write(item["text"].encode())
                if item.get("act") == "end":
                    return
                self.wfile.write(
                    f"event: message\r\ndata: {scripted_server.perform(item)}\r\n\r\n".encode()
                )
                if "id" in item and "method" not in item and request_id in (None, item["id"]):
                    return

        def head(self, status, headers=None):
            self.send_response(status)
            for name, value in (headers or {}).items():
                self.send_header(name, value)
            self.end_headers()

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/mcp"
        server.sessions, server.opened, server.headers = set(), 0, []
        server.moved, server.lost_status = {}, 404
        server.get_statuses, server.gets, server.streams = [], 0, []
        server.handle_error = lambda *_: None  # the gateway hangs up, as it may
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server
        finally:
            closing = True
            server.shutdown()


if __name__ == "__main__":
    scripted_server = ScriptedServer(*sys.argv[1:])
    for line in sys.stdin:
        for item in scripted_server.hear(json.loads(line)):
            if (text := scripted_server.perform(item)) is not None:
                print(text, flush=True)
