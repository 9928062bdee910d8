"""A prompt's arguments are sent as text, which the server may turn into numbers or booleans."""

import pytest

import peers
from mcpguard import Guard

SPELLINGS = ["0105", "105.0", "+105", " 105", "1_05"]


@pytest.mark.parametrize("side", ["client", "server"])
@pytest.mark.parametrize(
    ("verb", "name", "op", "value", "refused", "allowed"),
    [
        ("deny_if", "vmid", "eq", "105", ["105", *SPELLINGS], ["7", "07"]),
        ("deny_if", "vmid", "regex", "^105$", ["105", *SPELLINGS], ["7", "07"]),
        ("require", "vmid", "not_in", ["105"], ["105", *SPELLINGS], ["7", "07"]),
        ("deny_if", "vmid", "eq", 105, ["105", *SPELLINGS], ["7", "-7"]),
        ("require", "vmid", "lt", 100, ["105", "07", "nan", *SPELLINGS], ["7"]),
        ("deny_if", "force", "eq", True, ["true", "True", "yes", "1"], ["false"]),
        ("deny_if", "force", "eq", "true", ["true", "True", "yes", "1"], ["false", "no"]),
        ("require", "code", "regex", "^[0-9]{5}$", ["1234"], ["01234"]),
        ("require", "code", "in", ["007", "1"], ["7", "yes"], ["007", "1"]),
    ],
)
async def test_a_rule_judges_what_the_text_stands_for(
    side, verb, name, op, value, refused, allowed
):
    server, guard, ran = peers.Server("s"), Guard(), []

    @server.prompt()
    def inspect(vmid: int = 1, force: bool = False, code: str = "") -> str:
        ran.append(vmid)
        return "notes"

    getattr(guard.prompts("inspect"), verb)(f"args.{name}", op, value)
    async with peers.guarded(guard, server, side) as peer:
        for text in refused:
            with pytest.raises(Exception, match=r"(?i)policy|must"):
                await peer.client.get_prompt("inspect", {name: text})
        assert not ran
        for text in allowed:
            await peer.client.get_prompt("inspect", {name: text})
        assert len(ran) == len(allowed)


@pytest.mark.parametrize("side", ["client", "server"])
async def test_a_cost_is_read_from_the_text(side):
    server, guard = peers.Server("s"), Guard()

    @server.prompt()
    def digest(pages: int) -> str:
        return "notes"

    guard.prompts("digest").quota(10, "day", cost="args.pages")
    async with peers.guarded(guard, server, side) as peer:
        await peer.client.get_prompt("digest", {"pages": "06"})
        for text, cause in ("5", "too little"), ("-1", "zero or more"), ("nan", "zero or more"):
            with pytest.raises(Exception, match=cause):
                await peer.client.get_prompt("digest", {"pages": text})
        await peer.client.get_prompt("digest", {"pages": "4"})


@pytest.mark.parametrize("side", ["client", "server"])
async def test_two_arguments_are_compared_as_numbers(side):
    server, guard = peers.Server("s"), Guard()

    @server.prompt()
    def pages(first: int, last: int) -> str:
        return "notes"

    guard.prompts("pages").require("args.first", "lte", value_from="args.last")
    async with peers.guarded(guard, server, side) as peer:
        await peer.client.get_prompt("pages", {"first": "9", "last": "10"})
        for last, cause in ("8", "at most"), ("010", "a value for"), ("nan", "a value for"):
            with pytest.raises(Exception, match=cause):
                await peer.client.get_prompt("pages", {"first": "9", "last": last})
