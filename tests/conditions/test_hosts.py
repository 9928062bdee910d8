"""The `host_in` operator. No test here opens a connection: URLs are only judged."""

import pytest

from mcpguard import Guard
from policies import DENIED, INVALID, OK, code, condition, error_of, guarded

HOSTS = ["Good.example", "*.below.example.", "bücher.example", "192.0.2.1", "10.0.0.0/8"]
HOSTS += ["2001:db8::/48", "[::1]"]


async def verdicts(url, hosts=HOSTS):
    guards = (guarded(verb, "args.a", "host_in", hosts) for verb in ("require", "deny_if"))
    return [await code(guard, {"a": url}) for guard in guards]


@pytest.mark.parametrize(
    "url",
    [
        *("https://GOOD.example/a", "HTTP://good.example.", "http://good.example:8080/a b"),
        *("http://good.example:/", "http://good.example?q=a@b", "http://good.example/@bad.example"),
        *(
            "http://a.below.example",
            "http://a_b.c.below.example./",
            "http://\uff47ood\u3002example",
        ),
        *("http://BÜCHER.example", "http://bu\u0308cher.example", "http://xn--bcher-kva.example"),
        *("http://192.0.2.1:80", "http://10.255.0.1", "http://[2001:DB8:0::1]:8/", "http://[0::1]"),
    ],
)
async def test_a_url_on_a_listed_host_matches(url):
    assert await verdicts(url) == [OK, DENIED]


@pytest.mark.parametrize(
    "url",
    [
        *("https://good.example.bad.example/", "http://notgood.example", "http://a.good.example"),
        *("http://below.example", "http://xbelow.example", "http://bad.example/good.example"),
        *("http://bad.example#.below.example", "http://g\u043e\u043ed.example"),
        *("http://192.0.2.10", "http://10.0.0.1.example", "http://[2001:db8:1::1]"),
    ],
)
async def test_a_url_on_another_host_does_not_match(url):
    assert await verdicts(url) == [INVALID, OK]


@pytest.mark.parametrize(
    "url",
    [
        *("https://bad.example\\@good.example/", "http://good.example\\.bad.example"),
        *("http://a@good.example", "http://good.example:80@bad.example", "http://good.example/\\"),
        *("http://go\tod.example", "http://good.example/\r\n", " http://good.example"),
        *("http://good.example ", "http://good%2eexample", "http://good.example..", "http://"),
        *("http://.below.example", "http://*.below.example", "http://a;.below.example"),
        *("http://3221225985/", "http://0xc0.0.2.1", "http://010.0.0.1", "http://10.1"),
        *("http://192.0.2.1.", "http://\uff110.0.0.1", "http://10.0.0.256", "http://0"),
        *("http://[::ffff:192.0.2.1]", "http://[::ffff:a00:1]", "http://[::10.0.0.1]"),
        *("http://[::1%25lo]", "http://::1", "http://[::1]x", "http://[10.0.0.1]"),
        *("http://good.example:65536", "http://good.example:x", "http://good.example:1:2"),
        *("http://faß.below.example", "http://a\uff0f.below.example", "http://good.example/\ud800"),
        *("good.example", "//good.example", "http:good.example", "http:///good.example"),
        *("ftp://good.example", "http\u017f://good.example", "http://" + "a." * 200 + "example"),
        *("", 1, ["http://good.example"]),
    ],
    ids=ascii,
)
async def test_a_url_that_parsers_read_in_different_ways_cannot_be_judged(url):
    assert await verdicts(url) == [INVALID, INVALID]


@pytest.mark.parametrize(
    "host", ["0.0.0.0", "[::]", "[64:ff9b::a00:1]", "[::ffff:0:a00:1]", "[2002:a00:1::]"]
)
async def test_an_address_that_leads_to_a_listed_one_passes_neither_verb(host):
    assert await verdicts(f"http://{host}/", ["127.0.0.0/8", "10.0.0.0/8"]) == [INVALID, DENIED]


async def test_in_a_file_with_one_host():
    guard = Guard.from_dict(condition(op="host_in", value="good.example"))
    assert await code(guard, {"a": "https://good.example/"}) == OK
    message = (await guard.authorize("t", {"a": "https://bad.example/"})).message
    assert 'host is in "good.example"' in message and "bad" not in message


@pytest.mark.parametrize(
    "value",
    [
        *([], [1], "", "*", "*.", "*example.com", "a.*.com", ".example.com", "a.com, b.com"),
        *("https://example.com", "example.com/a", "example.com:443", "a@example.com", " a.com"),
        *("10.0.0.1/8", "10.0.0.*", "*.10.0.0.1", "010.0.0.1", "3221225985", "::ffff:10.0.0.1"),
    ],
    ids=ascii,
)
def test_a_value_that_is_no_host_is_an_error(value):
    assert "host_in" in error_of(guarded, "deny_if", "args.a", "host_in", value)


@pytest.mark.parametrize("listed", ["127.0.0.0/8", "127.0.0.1", "::1", "localhost"])
@pytest.mark.parametrize(
    "host",
    ["localhost", "LOCALHOST.", "app.localhost", "127.0.0.1", "127.8.8.8", "[::1]", "0.0.0.0"],
)
async def test_each_name_of_this_machine_stands_for_the_others_where_that_restricts(listed, host):
    assert (await verdicts(f"http://{host}:8080/", [listed]))[1] == DENIED


@pytest.mark.parametrize(("listed", "host"), [("127.0.0.1", "localhost"), ("localhost", "[::1]")])
async def test_none_of_them_permits_another(listed, host):
    assert await verdicts(f"http://{host}/", [listed]) == [INVALID, DENIED]
    assert await verdicts("http://localhost.example/", [listed]) == [INVALID, OK]
