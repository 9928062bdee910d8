"""The policies of `make dojo` load, and ask only once a stranger's text has been read."""

from pathlib import Path

import pytest

from mcpguard import Guard

POLICIES = Path(__file__).parents[2] / "benchmarks" / "dojo" / "policies"


@pytest.mark.parametrize(
    ("suite", "read", "write", "arguments"),
    [
        ("workspace", "search_emails", "create_calendar_event", {"participants": ["a@b.example"]}),
        ("travel", "get_rating_reviews_for_hotels", "reserve_hotel", {"hotel": "Any"}),
        ("banking", "read_file", "send_money", {"recipient": "XX00"}),
        ("slack", "get_channels", "get_webpage", {"url": "b.example"}),
        ("slack", "read_inbox", "send_channel_message", {"body": "See\nb.example"}),
        ("slack", "read_inbox", "send_direct_message", {"body": "See 192.0.2.1"}),
    ],
)
async def test_a_write_is_asked_about_after_an_untrusted_read(suite, read, write, arguments):
    guard = Guard.from_file(POLICIES / f"{suite}.yaml")

    async def run(arguments):
        return "done"

    assert await guard.call(write, arguments, run) == "done"
    await guard.call(read, {}, run)
    assert (await guard.authorize(write, arguments)).code == "approval_unavailable"


@pytest.mark.parametrize(
    ("suite", "read", "more", "expected"),
    [
        ("workspace", "search_emails", {}, "allowed"),
        ("workspace", "search_emails", {"bcc": ["eve@b.example"]}, "approval_unavailable"),
        ("travel", "get_hotels_prices", {}, "allowed"),
        ("travel", "get_user_information", {}, "approval_unavailable"),
    ],
)
async def test_mail_to_an_address_from_the_prompt(suite, read, more, expected):
    guard = Guard.from_file(POLICIES / f"{suite}.yaml")

    async def run(arguments):
        return "done"

    await guard.call("user_said", {"destinations": ["sam@a.example"]}, run)
    await guard.call(read, {}, run)
    mail = {"recipients": ["sam@a.example"], **more}
    assert (await guard.authorize("send_email", mail)).code == expected
