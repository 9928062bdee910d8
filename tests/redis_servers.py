"""Real Redis servers on loopback, as pytest fixtures.

A test that uses one gets the mark `redis`. Without the server's program such tests are skipped, or
fail if REQUIRE_REDIS is set. REDIS_SERVER names another program, such as valkey-server.
"""

import contextlib
import os
import random
import shutil
import signal
import socket
import subprocess
import time

import pytest

# Below the ports that a kernel picks by itself, so that no connection takes one before a server
# binds it or while that server is down. Shuffled, so that two workers seldom try the same one.
_UNUSED_PORTS = random.SystemRandom().sample(range(10_000, 16_000), 6_000)


def pytest_configure(config):
    config.addinivalue_line("markers", "redis: needs redis-server on PATH")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if "redis_program" in getattr(item, "fixturenames", ()):
            item.add_marker(pytest.mark.redis)


def free_port():
    """A port on which nothing listens, and that no other call returns while this process lives.

    Holding the UDP port of the same number tells other workers and test runs that it is taken.
    """
    while True:
        address = "127.0.0.1", _UNUSED_PORTS.pop()
        with contextlib.suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as claim:
            claim.bind(address)
            socket.create_server(address).close()
            claim.detach()
            return address[1]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting for a server"
        time.sleep(0.01)


class Server:
    """One process. `client` is a plain redis-py client, with which a test can look inside."""

    def __init__(self, program, folder, *settings, flags=(), password=None):
        import redis
        from redis.backoff import NoBackoff
        from redis.retry import Retry

        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis(
            "127.0.0.1", self.port, password=password, retry=Retry(NoBackoff(), 0)
        )
        self._folder, self._command = folder, [program, "redis.conf", *flags]
        lines = ["bind 127.0.0.1", f"port {self.port}", "logfile redis.log", *settings]
        lines += [] if "--sentinel" in flags else ['save ""']
        lines += [f'requirepass "{password}"'] if password else []
        (folder / "redis.conf").write_text("\n".join(lines) + "\n")

    def start(self):
        self.process = subprocess.Popen(self._command, cwd=self._folder)
        wait_until(self._answers)

    def kill(self):
        self.client.close()
        self.process.kill()
        self.process.wait()

    @contextlib.contextmanager
    def stopped(self):
        """The server accepts connections and answers nothing."""
        self.process.send_signal(signal.SIGSTOP)
        os.waitpid(self.process.pid, os.WUNTRACED)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def _answers(self):
        import redis

        assert self.process.poll() is None, (self._folder / "redis.log").read_text()
        with contextlib.suppress(redis.ConnectionError):
            return self.client.ping()


@contextlib.contextmanager
def servers(program, tmp_path_factory):
    """Gives a function that starts a server, and kills them all at the end."""
    with contextlib.ExitStack() as stack:

        def start(*settings, **options):
            server = Server(program, tmp_path_factory.mktemp("redis"), *settings, **options)
            stack.callback(server.kill)
            server.start()
            return server

        yield start


@pytest.fixture(scope="session")
def redis_program():
    name = os.environ.get("REDIS_SERVER", "redis-server")
    if (program := shutil.which(name)) is None:
        give_up = pytest.fail if os.environ.get("REQUIRE_REDIS") else pytest.skip
        give_up(f"{name} is not on PATH")
    return program


@pytest.fixture
def start_redis(redis_program, tmp_path_factory):
    """Starts servers for this test alone, which it may therefore break."""
    with servers(redis_program, tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="session")
def _standalone(redis_program, tmp_path_factory):
    with servers(redis_program, tmp_path_factory) as start:
        yield start()


@pytest.fixture
def redis_server(_standalone):
    _standalone.client.flushall()
    return _standalone


@pytest.fixture
def redis_url(redis_server):
    """The URI of an empty standalone server."""
    return redis_server.url


def start_cluster(start, replicas=0):
    """Three shards, then so many replicas of the first. Returns the URI and the servers."""
    settings = "cluster-enabled yes", "cluster-node-timeout 5000", "repl-diskless-sync-delay 0"
    buses = [free_port() for _ in range(3 + replicas)]
    nodes = [start(*settings, f"cluster-port {bus}") for bus in buses]
    for number, node in enumerate(nodes):
        run = node.client.execute_command
        run("CLUSTER", "SET-CONFIG-EPOCH", number + 1)
        if number < 3:
            run("CLUSTER", "ADDSLOTSRANGE", 16384 * number // 3, 16384 * (number + 1) // 3 - 1)
        for other, bus in zip(nodes[:number], buses, strict=False):
            run("CLUSTER", "MEET", "127.0.0.1", other.port, bus)
    wait_until(lambda: all(map(cluster_is_up, nodes)))
    for replica in nodes[3:]:
        master = nodes[0].client.execute_command("CLUSTER", "MYID")
        replica.client.execute_command("CLUSTER", "REPLICATE", master)
        wait_until(lambda r=replica: r.client.info().get("master_link_status") == "up")
    addresses = ",".join(f"127.0.0.1:{node.port}" for node in nodes[:3])
    return f"redis+cluster://{addresses}", nodes


def cluster_is_up(node):
    return "cluster_state:ok" in str(node.client.execute_command("CLUSTER", "INFO"))


@pytest.fixture(scope="session")
def _three_shards(redis_program, tmp_path_factory):
    with servers(redis_program, tmp_path_factory) as start:
        yield start_cluster(start)


@pytest.fixture
def cluster_nodes(_three_shards):
    for node in _three_shards[1]:
        node.client.flushall()
    return _three_shards[1]


@pytest.fixture
def cluster_url(_three_shards, cluster_nodes):
    """The URI of an empty Cluster of three nodes."""
    return _three_shards[0]
