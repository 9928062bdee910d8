"""Forgets the earlier calls that restrict a call, for an operator. Other calls under the same
keys are still remembered."""

from ..._engine.engine import Engine, Request
from ..._observe.log import log
from ..._stores.meters import PREVIOUS, Mark
from ..._stores.protocol import Charge, StorageDown, settled
from ..._stores.records import as_connection_error
from ..limits.usage import survey
from .after import Restrictions


async def forget(engine: Engine, request: Request, shared: bool) -> None:
    """Raises ValueError or ConnectionError."""
    store, surveyed = engine.charger.store, (await survey(engine, request)).state(Restrictions)
    found = [each for each in surveyed.found if shared or each.scope != "global"]
    if not found:
        return
    # A mark that is given back returns to its author's previous write, so that one goes first.
    writes = dict.fromkeys(
        (each.key, prefix + each.author) for each in found for prefix in (PREVIOUS, "")
    )
    charges = [Charge(key, Mark(author, 0), 1, receipt=0) for key, author in writes]
    with as_connection_error():
        await settled(store.give_back(charges, request.caller))
        # `give_back` only logs a failure. A younger mark is that of a call made since.
        left = await settled(store.recall([each.key for each in found], request.caller))
        if any(ages.get(e.author, -1) >= e.age for e, ages in zip(found, left, strict=True)):
            raise StorageDown
    log.warning("history_forgotten", tool=str(request.tool), caller=request.caller)
