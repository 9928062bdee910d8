"""The server behind a stdio client, through the opening of the session: tells a server that does
not start from one that died later, and puts the proxy in when the two share no protocol era."""

import asyncio
import contextlib
from collections.abc import Callable

from .proxy import Proxy
from .target import Target
from .transports import eras
from .transports.messages import (
    Json,
    Listener,
    Payload,
    RequestId,
    Say,
    SchemaFor,
    Tasks,
    Unreachable,
    is_request,
    own_request,
    response_ids,
)


class Upstream:
    """A `Server` to the client's side, and a `Listener` to the server's."""

    def __init__(
        self,
        target: Target,
        listener: Listener,
        say: Say,
        schema_for: SchemaFor,
        on_start: Callable[[], None],
    ) -> None:
        self.failure: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        """Why the server did not start, if it did not. Empty if the time ran out."""
        self._target, self._listener, self._say = target, listener, say
        self._schema_for, self._on_start = schema_for, on_start
        self._server = target.connect(self, say, schema_for)
        self._proxy = Proxy(target, say, shared=False)
        self._turn = asyncio.Lock()
        self._tasks = Tasks()
        self._heard = asyncio.Event()
        self._agreed = False
        """Whether the client has chosen its era."""
        self._new_era: bool | None = None
        """Whether the server has it. None until somebody has asked."""
        self._discover: RequestId | None = None
        self._initialize: Json | None = None
        self._own: dict[RequestId | None, asyncio.Event] = {}

    async def start(self) -> None:
        try:
            await asyncio.wait_for(self._server.start(), self._target.timeout)
        except (Unreachable, TimeoutError) as error:
            raise self._target.unreachable(str(error)) from None

    async def send(self, payload: Payload) -> None:
        async with self._turn:
            if not self._agreed and isinstance(payload, dict) and is_request(payload):
                await self._prepare_for(payload)
            await self._server.send(payload)

    async def confirm_start(self) -> None:
        """For a client that leaves early: wait until the server has answered or failed."""
        if not self._heard.is_set() and not self._agreed:
            hello = own_request("initialize", eras.OWN_HELLO)
            self._own[hello["id"]] = asyncio.Event()
            await self.send(hello)
        await self._heard.wait()

    async def close(self, patience: float) -> None:
        await self._tasks.cancel()
        await self._server.close(patience)
        await self._proxy.close()

    async def receive(self, payload: Payload) -> None:
        if not self._heard.is_set():
            self._heard.set()
            self._on_start()
        if isinstance(payload, dict) and response_ids(payload):
            request_id = payload.get("id")
            if request_id is not None and request_id == self._discover:
                self._discover, self._new_era = None, eras.offers_new_era(payload)
            if request_id in self._own:
                return self._own[request_id].set()
            if self._initialize is not None and request_id == self._initialize["id"]:
                hello, self._initialize = self._initialize, None
                if eras.refuses_old_era(payload):
                    self._tasks.start(self._retry_by_proxy(hello, payload))
                    return
        await self._listener.receive(payload)

    async def fail(self, request_id: RequestId, cause: str) -> None:
        if request_id in self._own:
            self._own[request_id].set()
        else:
            await self._listener.fail(request_id, cause)
        if request_id == self._discover:  # an old server's way to say no; `initialize` may follow
            self._discover, self._new_era = None, False
        else:
            self._give_up(cause)

    async def exited(self, cause: str) -> None:
        if self._heard.is_set():
            self._say(f"the server has stopped, and the next request starts it again: {cause}")
        elif self._discover is None and not self._agreed:
            self._give_up(cause)
        await self._listener.exited(cause)

    async def expired(self) -> None:
        await self._listener.expired()

    async def _prepare_for(self, request: Json) -> None:
        if request["method"] == "server/discover":
            self._discover = request["id"]
            self._tasks.start(self._expect_an_answer(request["id"]))
            return
        if eras.envelope(request):
            if self._new_era is None:
                await self._ask_for_era()
            if not self._new_era:
                await self._use_proxy(new_era=False)
        elif request["method"] == "initialize" and self._new_era is None and self._discover is None:
            self._initialize = request  # a client that has tried both eras needs no proxy
        self._agreed = True
        self._tasks.start(self._expect_an_answer(request["id"]))

    async def _ask_for_era(self) -> None:
        """An old server might act on a new request and garble the answer, so it cannot be tried."""
        discover = eras.own_discover()
        self._discover = discover["id"]
        answered = self._own[discover["id"]] = asyncio.Event()
        await self._server.send(discover)
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(answered.wait(), eras.DISCOVER_SECONDS)

    async def _expect_an_answer(self, request_id: RequestId) -> None:
        try:
            await asyncio.wait_for(self._heard.wait(), self._target.timeout)
        except TimeoutError:
            if request_id == self._discover:
                await self.fail(request_id, "it ignores server/discover")
            elif self._agreed:
                self._give_up("")

    async def _retry_by_proxy(self, hello: Json, refusal: Json) -> None:
        async with self._turn:
            if await self._use_proxy(new_era=True):
                await self._server.send(hello)
            else:
                await self._listener.receive(refusal)

    async def _use_proxy(self, *, new_era: bool) -> bool:
        try:
            proxy = await self._proxy.start(new_era=new_era)
        except Unreachable as error:
            self._say(f"the client and the server have no protocol era in common, and {error}")
            return False
        await self._server.close(patience=1)
        self._server = proxy.connect(self, self._say, self._schema_for)
        return True

    def _give_up(self, cause: str) -> None:
        if not self._heard.is_set() and not self.failure.done():
            self.failure.set_result(cause)
