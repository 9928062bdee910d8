"""Joins the relay to the guard's engine. It holds no rule, and knows no transport."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from .._adapters import wire
from .._adapters.protocol import (
    CAPABILITIES,
    ITEM_METHODS,
    WireRequest,
    approval_form,
    approves,
    arguments_in,
    can_show_form,
    refuse_second_name,
)
from .._adapters.tool_list import definitions_in, schema_of
from .._conditions.facts import ANONYMOUS, Fact, Location
from .._conditions.paths import Schema
from .._engine.check import Check
from .._engine.route import AskNextRound, Connection, Definition, Question, Route
from .._guard import Guard
from .._observe.log import log
from .._stores.protocol import settled
from .._values import PolicyError
from .exchange import Exchange
from .target import Target
from .transports.exact_numbers import Number, StandIns
from .transports.interfaces import Say
from .transports.messages import Json, RpcError, part

if TYPE_CHECKING:
    from .._adapters.items import ItemRequests

_TOKEN_FACTS = ("caller.scopes", "caller.claims")


class Judge:
    def __init__(
        self, guard: Guard, caller: str | None, server: str | None, target: Target
    ) -> None:
        """Raises PolicyError."""
        self.guard, self._label = guard, target.label
        self._caller = ANONYMOUS if caller is None else caller
        self._location = Location.THIS_MACHINE if target.is_local else Location.ELSEWHERE
        reads_server = guard._engine.policy.reads_server
        if server is None and reads_server is not None:
            raise PolicyError(f"{reads_server}: this reads the server's name, so give --server")
        self._wrap = guard._wrap(self._caller, server=server)

    def on_list_change(self, notify: Callable[[], None]) -> None:
        """`notify` is called on whichever thread reloads the policy."""
        self._wrap.offers.on_change = notify

    async def catch_up(self) -> None:
        """Reload the policy if its file has changed."""
        await self.guard._engine.current_policy()

    async def open_storage(self) -> None:
        """Read the blocks before any call. That makes a SQLite file, for an operator to find."""
        await settled(self.guard._store.records().recent_blocks())

    def warn(self, say: Say) -> None:
        """Say what in the policy will not work as its author may expect."""
        _warn_of_token_facts(self.guard, say)

    def log_failure(self) -> None:
        """For an exception of `answer` that is being handled."""
        log.exception("guard_error", rule="gateway")

    async def governs_items(self) -> bool:
        """Whether the policy has anything to say of resources or prompts."""
        policy = await self.guard._engine.current_policy()
        return policy.governs("resource") or policy.governs("prompt")

    async def admit(self, exchange: Exchange) -> None:
        """For a subscription, which the relay passes on by itself. Raises RpcError."""
        await self._items(exchange).admit(exchange.request["method"], exchange.params)

    def screened(self, notification: Json) -> Json | None:
        """What the client gets for a notification of the server's."""
        if not self.guard._engine.policy.governs("resource"):
            return notification
        from .._adapters.notifications import screened

        numbers = StandIns()
        own = numbers.plain(part(notification, "params"), Number.unrounded)
        params = screened(self._wrap, notification["method"], own, self._caller, self._location)
        if params is None or params is own:
            return None if params is None else notification
        return {**notification, "params": numbers.restored(params)}

    async def answer(self, exchange: Exchange) -> Json:
        """The result for a call or a list. Raises RpcError for an error."""
        if exchange.request["method"] == "tools/list":
            page = await exchange.send(exchange.params)
            return await self._wrap.offers.filtered(
                page, self._caller, definitions_in(page.get("tools"))
            )

        def send(params: Json, check: Check | None) -> Awaitable[Json]:
            exchange.is_enforced = not self._wrap.engine.shadow
            exchange.is_watched = exchange.is_enforced and bool(check and check.call.needs_end)
            return exchange.send(params)

        method, params = exchange.request["method"], exchange.params
        if method in ITEM_METHODS:
            return cast(Json, await self._items(exchange).answer(method, params, send))

        route = Route(_Client(exchange, self._label), self._location, self._wrap.server)
        name: Any = params.get("name")
        request = WireRequest(
            name, arguments_in(params), self._caller, route, params=params, modern=exchange.modern
        )
        await refuse_second_name(request)
        return cast(Json, await wire.call(self._wrap, request, send))

    def _items(self, exchange: Exchange) -> "ItemRequests":
        from .._adapters.items import ItemRequests

        client = _Client(exchange, self._label)
        return ItemRequests(
            self._wrap, self._caller, client, self._location, exchange.modern, RpcError
        )


class _Client(Connection):
    def __init__(self, exchange: Exchange, label: str) -> None:
        self._exchange, self._label = exchange, label

    def server_label(self) -> str:
        return self._label

    async def schema(self, tool: str) -> Schema | None:
        return schema_of(await self._exchange.tool(tool))

    async def output_schema(self, tool: str) -> Schema | None:
        return schema_of(await self._exchange.tool(tool), "output")

    async def names(self) -> Collection[str]:
        return await self._exchange.session.catalog.names(self._exchange.list_tools)

    async def definitions(self, tool: str) -> Sequence[Definition] | None:
        exchange = self._exchange
        exchange.forget_stale_list()
        entries = await exchange.session.catalog.entries(tool, exchange.list_tools)
        exchange.rely_on(tool)
        return entries

    def on_late_answer(self, notify: Callable[[], object]) -> None:
        self._exchange.on_late_answer(notify)

    def session(self) -> str | None:
        session = self._exchange.session
        return None if self._exchange.modern or session.hello is None else session.name

    async def ask(self, question: Question) -> bool | None:
        exchange = self._exchange
        if exchange.modern:
            if can_show_form(part(exchange.envelope, CAPABILITIES)):
                raise AskNextRound(question)
            return None
        if not can_show_form(part(exchange.session.hello, "capabilities")):
            return None
        return approves(
            await exchange.ask_client("elicitation/create", approval_form(question.call))
        )


def report_reloads(guard: Guard, policy: Path, say: Say) -> None:
    def report(problem: PolicyError | None) -> None:
        if problem is None:
            say(f"reloaded {policy}")
        else:
            say(f"the old policy stays in force: {' '.join(str(problem).split())}")

    if guard._watch is not None:
        guard._watch.report = report


def _warn_of_token_facts(guard: Guard, say: Say) -> None:
    """A role that is given by a scope would otherwise lose its tools without a word."""
    for _, rule in guard._engine.policy:
        for operand in rule.all_operands():
            if isinstance(operand, Fact) and operand.name in _TOKEN_FACTS:
                return say(
                    f"warning: {rule.where} depends on {operand.name}, but a gateway's caller has "
                    "only a name; give the role by caller.name, and pass --caller NAME"
                )
