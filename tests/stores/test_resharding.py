"""A Cluster slot that is being moved is no outage."""

import asyncio

import pytest

from stores.calls import NO, YES, call


class Move:
    """Moves the slot of the only caller's keys to another node, a step at a time."""

    def __init__(self, nodes):
        self._nodes = nodes
        self._source, self._target = sorted(nodes, key=lambda node: -node.client.dbsize())[:2]
        self._keys = self._source.client.keys()
        self._slot = _cluster(self._source, "KEYSLOT", self._keys[0])
        _cluster(self._target, "SETSLOT", self._slot, "IMPORTING", _cluster(self._source, "MYID"))
        _cluster(self._source, "SETSLOT", self._slot, "MIGRATING", _cluster(self._target, "MYID"))

    def one_key(self):
        self._source.client.migrate("127.0.0.1", self._target.port, self._keys.pop(), 0, 30_000)

    def finish(self):
        while self._keys:
            self.one_key()
        for node in self._target, *self._nodes:
            _cluster(node, "SETSLOT", self._slot, "NODE", _cluster(self._target, "MYID"))


def _cluster(node, *words):
    return node.client.execute_command("CLUSTER", *words)


# When a Cluster changes, redis-py 7 leaves its old connections to the garbage collector.
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("timeout", [0.3, 1])
async def test_a_used_up_quota_admits_nothing_while_its_keys_are_apart(
    cluster_url, cluster_nodes, make_guard, logged, timeout
):
    hasty = make_guard(cluster_url, on_storage_error="allow", storage_timeout=timeout)
    patient = make_guard(cluster_url, on_storage_error="allow")
    for guard in hasty, patient:
        guard.tools("reboot").quota(1, "day").quota(9, "hour")
    assert await call(patient) == YES
    move = Move(cluster_nodes)
    try:
        assert await call(patient) == NO
        move.one_key()
        waiting = asyncio.create_task(call(patient))
        assert [await call(hasty) for _ in range(2)] == ["storage_unavailable"] * 2
        assert not waiting.done()
    finally:
        move.finish()
    assert await waiting == NO
    assert "moving" in logged("storage_full")[0]["holds"]
    assert not logged("storage_unavailable")
