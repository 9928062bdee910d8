"""Runs the official conformance suite against its reference server: bare, under `wrap`, and behind
the gateway. Exits 1 if a guard costs a single check that the bare server passes.

`make conformance` fetches both, and gives this script the suite's command.
"""

import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

REVISIONS = "2025-11-25", "2026-07-28"
# A rule on every tool, so that each call is judged and charged.
POLICY = {"version": "1", "default": "allow", "all_tools": {"rate_limit": "10000/minute"}}
SERVER = """
import sys
from mcp_everything_server import server
from mcpguard import Guard

port, *policies = sys.argv[1:]
for policy in policies:
    Guard.from_file(policy).wrap(server.mcp)
server.main(["--port", port, "--log-level", "CRITICAL"])
"""
GATEWAY = "from mcpguard._cli import main; main()"


@contextlib.contextmanager
def serving(arguments_for):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-c", *arguments_for(str(port))]
    with (
        tempfile.TemporaryFile("w+") as log,
        tempfile.TemporaryDirectory() as home,  # where a gateway keeps its counts
        subprocess.Popen(
            command, stdout=log, stderr=log, env=os.environ | {"HOME": home}
        ) as process,
    ):
        try:
            while not is_listening(port):
                if process.poll() is not None:
                    log.seek(0)
                    sys.exit(log.read())
                time.sleep(0.1)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            process.terminate()


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def set_up(name, policy):
    policies = [policy] if name == "wrap" else []
    with serving(lambda port: [SERVER, port, *policies]) as url:
        if name != "gateway":
            yield url
            return
        with serving(
            lambda port: [GATEWAY, "gateway", policy, "--port", port, "--url", url]
        ) as own:
            yield own


def run_suite(suite, url, revision):
    """The checks of each scenario."""
    with tempfile.TemporaryDirectory() as folder:
        command = [suite, "server", "--url", url, "--requirements", revision, "-o", folder]
        done = subprocess.run(command, capture_output=True, text=True)
        scenarios = {
            re.sub(r"^server-|-\d{4}-\d\d-\d\dT.*", "", path.parent.name): json.loads(
                path.read_text()
            )
            for path in Path(folder).glob("*/checks.json")
        }
    if not scenarios:
        sys.exit(f"the suite did not run:\n{done.stdout}{done.stderr}")
    return scenarios


def with_status(status, scenarios):
    return {
        (scenario, check["id"])
        for scenario, checks in scenarios.items()
        for check in checks
        if check["status"] == status
    }


def scenarios_of(checks):
    return {scenario for scenario, _ in checks}


def main(suite):
    losses = 0
    with tempfile.NamedTemporaryFile("w", suffix=".json") as policy:
        json.dump(POLICY, policy)
        policy.flush()
        for revision in REVISIONS:
            for name in "bare", "wrap", "gateway":
                with set_up(name, policy.name) as url:
                    scenarios = run_suite(suite, url, revision)
                passed, failed = (
                    with_status("SUCCESS", scenarios),
                    with_status("FAILURE", scenarios),
                )
                if name == "bare":
                    bare_passed, bare_failed = passed, failed
                    # The server lacks some extensions, and fails their scenarios by itself.
                    counted = scenarios_of(passed) - scenarios_of(failed)
                lost = sorted((bare_passed - passed) | (failed - bare_failed))
                good = counted - scenarios_of(lost)
                print(f"{revision}  {name:8} {len(good)} of {len(counted)} scenarios", flush=True)
                for scenario, check in lost:
                    print(f"    lost: {scenario}: {check}")
                losses += len(lost)
    return losses


if __name__ == "__main__":
    sys.exit(bool(main(sys.argv[1])))
