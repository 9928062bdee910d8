"""A bounded number of places for calls that wait, of which no caller can take all."""

from collections import Counter

from .._stores.memory import fork_safe_lock


class Places:
    """A caller gets a place while it holds fewer than are free. So the first to flood them gets
    half, the next a quarter, and there is always room for someone else."""

    def __init__(self, for_one_caller: int) -> None:
        self._free = 2 * for_one_caller
        self._held = Counter[str]()
        self._lock = fork_safe_lock()

    def take(self, caller: str) -> bool:
        with self._lock:
            if self._held[caller] >= self._free:
                return False
            self._held[caller] += 1
            self._free -= 1
            return True

    def give_back(self, caller: str) -> None:
        with self._lock:
            self._free += 1
            self._held[caller] -= 1
            if not self._held[caller]:
                del self._held[caller]
