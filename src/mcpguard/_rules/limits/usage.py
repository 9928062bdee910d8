"""Shows and empties the counts that a call would draw on. Nothing here judges or charges it."""

import contextlib
from collections.abc import Iterator

from ..._engine.engine import Engine, Request
from ..._observe.log import log
from ..._refusal import Refusal
from ..._stores.protocol import StorageDown, StorageFull
from ..._values import Usage
from .rates import Count, Surveyed


async def usage(engine: Engine, request: Request, has_arguments: bool) -> list[Usage]:
    counts = await _survey(engine, request, has_arguments)
    meters = {key: count.meter for count in counts for key in count.keys}
    with _storage():
        balances = await engine.charger.store.balances(meters, request.caller)
    by_key = dict(zip(meters, balances, strict=True))
    found = []
    for count in counts:
        used_most = max((by_key[key] for key in count.keys), key=lambda each: each.until_full)
        found.append(
            Usage(
                rule=count.rule.where,
                max=count.meter.size,
                remaining=used_most.remaining,
                reset_after=used_most.until_full / 1e6,
            )
        )
    return found


async def reset_usage(engine: Engine, request: Request, has_arguments: bool, shared: bool) -> None:
    counts = await _survey(engine, request, has_arguments)
    counts = [count for count in counts if shared or count.rule.scope != "global"]
    meters = {key: count.meter for count in counts for key in count.keys}
    if not meters:
        return
    with _storage():
        await engine.charger.store.clear(meters, request.caller)
    await engine.charger.local_store.clear(meters, request.caller)
    rules = [count.rule.where for count in counts]
    log.warning("usage_reset", tool=request.tool, caller=request.caller, rules=rules)


async def _survey(engine: Engine, request: Request, has_arguments: bool) -> list[Count]:
    with _storage():
        try:
            check = await engine.survey(request)
        except Refusal as refusal:
            if isinstance(refusal.__cause__, StorageDown | StorageFull):
                raise refusal.__cause__ from None
            raise ValueError(refusal.reason) from None
    counts = check.state(Surveyed).counts
    return [count for count in counts if has_arguments or count.rule.per != "args"]


@contextlib.contextmanager
def _storage() -> Iterator[None]:
    """There is no true answer without the storage, whatever `on_storage_error` says."""
    try:
        yield
    except (StorageDown, StorageFull) as error:
        cause = str(error) or "the log has the cause"
        raise ConnectionError(f"the storage is unavailable: {cause}") from None
