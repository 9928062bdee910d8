"""Speaks to any store in the same way, whether or not it must wait."""

from mcpguard._stores.protocol import Charge, settled

SECOND = 1_000_000


class StoreDriver:
    def __init__(self, store, caller="ann"):
        self.store, self.caller = store, caller

    async def take(self, *charges, spend=True):
        return await settled(self.store.take(charges, self.caller, spend))

    async def spend(self, meter, cost=1, key="k"):
        """The charge, or None if it does not fit."""
        charge = Charge(key, meter, cost)
        return None if await self.take(charge) else charge

    async def give_back(self, *charges, after=0.0):
        await settled(self.store.give_back(charges, self.caller, after))

    async def recall(self, *keys):
        return await settled(self.store.recall(keys, self.caller))

    async def balance(self, meter, key="k"):
        (balance,) = await self.store.balances({key: meter}, self.caller)
        return balance
