"""A small MCP server without an SDK, so that it starts at once and can misbehave.

As a script it serves stdio, and its argument names a behaviour.
"""

import contextlib
import http.server
import json
import os
import sys
import threading

COMMAND = [sys.executable, __file__]
SCHEMA = {"type": "object", "properties": {}}


def answer(request, behaviour, note=""):
    params = request.get("params") or {}
    if request["method"] == "initialize":
        info = {"name": "upstream", "version": "1"}
        version = {"protocolVersion": params["protocolVersion"]}
        body = {"result": {**version, "capabilities": {"tools": {}}, "serverInfo": info}}
    elif request["method"] == "tools/call":
        print("\x1b[31mcalled", file=sys.stderr, flush=True)
        body = {"result": {"content": [{"type": "text", "text": f"{os.getpid()} {note}"}]}}
    elif request["method"] != "tools/list":
        body = {"error": {"code": -32601, "message": "Method not found"}}
    elif behaviour == "error":
        body = {"error": {"code": -32000, "message": f"\x1b[2Jbad key {note}\nsecond line"}}
    elif behaviour == "nonsense":
        body = {"result": {"tools": [7]}}
    elif behaviour == "endless" or not params.get("cursor"):
        body = {"result": {"tools": [{"name": "get_a", "inputSchema": SCHEMA}], "nextCursor": "2"}}
    else:
        name = os.environ.get("UPSTREAM_TOOL", "delete_a")
        body = {"result": {"tools": [{"name": name, "inputSchema": SCHEMA}]}}
    return json.dumps({"jsonrpc": "2.0", "id": request["id"], **body})


@contextlib.contextmanager
def over_http(behaviour="sound"):
    """Yields its URL and the Authorization header of each request."""
    seen = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            seen.append(key := self.headers["Authorization"])
            token = (key or "").rpartition(" ")[2]
            body = answer(request, behaviour, token).encode() if "id" in request else b""
            refusal = {"locked": 401, "sse": 405}.get(behaviour)
            self.send_response(refusal or (200 if body else 202))
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(b"" if refusal else body)

        def log_message(self, *args):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp", seen
        finally:
            server.shutdown()


def over_stdio(behaviour):
    if behaviour == "crash":
        sys.exit("starting\n\x1b[31mTOKEN is not set")
    called = False
    for line in sys.stdin:
        if behaviour == "babble":
            print("\x1b[2Jhello", flush=True)
        elif behaviour != "hang" and "id" in (request := json.loads(line)):
            print(answer(request, behaviour), flush=True)
            called |= request["method"] == "tools/call"
    if behaviour == "linger" and called:  # the end of its input does not stop it
        threading.Event().wait(60)


if __name__ == "__main__":
    over_stdio(sys.argv[1])
