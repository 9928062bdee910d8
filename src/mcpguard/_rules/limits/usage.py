"""Shows and empties the counts that a call would draw on. Nothing here judges or charges it."""

from ..._engine.check import Check
from ..._engine.engine import Engine, Request
from ..._observe.log import log
from ..._refusal import Refusal
from ..._stores.protocol import StorageDown, StorageFull
from ..._stores.records import as_connection_error
from ..._values import Usage
from .rates import Count, Surveyed


async def usage(engine: Engine, request: Request, has_arguments: bool) -> list[Usage]:
    counts = await _counts(engine, request, has_arguments)
    meters = {key: count.meter for count in counts for key in count.keys}
    with as_connection_error():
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
    counts = await _counts(engine, request, has_arguments)
    counts = [count for count in counts if shared or count.rule.scope != "global"]
    meters = {key: count.meter for count in counts for key in count.keys}
    if not meters:
        return
    with as_connection_error():
        await engine.charger.store.clear(meters, request.caller)
    await engine.charger.local_store.clear(meters, request.caller)
    rules = [count.rule.where for count in counts]
    log.warning("usage_reset", tool=str(request.tool), caller=request.caller, rules=rules)


async def _counts(engine: Engine, request: Request, has_arguments: bool) -> list[Count]:
    # A call by name misses the count of a decorated function whose `per` or `cost` reaches into a
    # model that its framework has flattened.
    counts = (await survey(engine, request)).state(Surveyed).counts
    return [count for count in counts if has_arguments or count.rule.per != "args"]


async def survey(engine: Engine, request: Request) -> Check:
    """Find the rules that apply to a call. Raises ValueError or ConnectionError."""
    with as_connection_error():
        try:
            return await engine.survey(request)
        except Refusal as refusal:
            if isinstance(refusal.__cause__, StorageDown | StorageFull):
                raise refusal.__cause__ from None
            raise ValueError(refusal.reason) from None
