"""Numbers pass digit for digit, and no rule passes one because it was rounded."""

import json
import sys

import pytest

from gateway.hosts import HttpHost, verdict

# It answers with the line that it read, both as text and as JSON.
ECHO = r"""
import json, sys
for line in sys.stdin:
    message = json.loads(line, parse_int=lambda text: int(text[:9]))
    if "id" in message:
        tool = '{"name":"a","inputSchema":{"properties":{"n":{"type":"number","maximum":1E3}}}}'
        content = json.dumps([{"type": "text", "text": line}])
        body = f'{{"tools":[{tool}],"content":{content},"structuredContent":{line.strip()}}}'
        print(f'{{"jsonrpc":"2.0","id":{json.dumps(message["id"])},"result":{body}}}', flush=True)
"""
NUMBERS = "[1.000000000000000001,1.10,1E3,1e-7,-0,-0.0,6.02e+23,0.1,1e-999," + "9" * 5_000 + "]"


@pytest.fixture
def send(port, policy):
    def connect(rules):
        host = HttpHost(port(policy({"a": rules}), command=[sys.executable, "-c", ECHO]))

        def send(arguments, method="tools/call"):
            params = f'{{"name":"a","arguments":{arguments}}}'
            body = f'{{"jsonrpc":"2.0","id":1,"method":"{method}","params":{params}}}'
            return host.post_for_body(body)[1].decode()

        return send

    return connect


@pytest.mark.parametrize("method", ["tools/call", "tools/list", "x/other"])
@pytest.mark.parametrize("rules", [{}, {"confirm": True, "max_result": 100_000}])
def test_they_pass_in_both_directions(send, rules, method):
    answer = send(rules)(f'{{"other":{NUMBERS},"confirm":true}}', method)
    assert answer.count(NUMBERS) == 2 and '"maximum":1E3' in answer


@pytest.mark.parametrize(
    ("op", "value", "number", "expected"),
    [
        ("lte", 1, "1.000000000000000001", "invalid_arguments"),
        ("gte", 1, "0.999999999999999999999", "invalid_arguments"),
        ("eq", 0, "1e-999", "invalid_arguments"),
        ("lte", 2**53, "9007199254740993.0", "invalid_arguments"),
        ("lt", 10**23, "1e+23", "invalid_arguments"),
        ("lte", 1, "1.000", "ran"),
        ("eq", 1000, "1E3", "ran"),
        ("gte", 0, "6.02e+23", "ran"),
        ("eq", 0, "-0", "ran"),
    ],
)
def test_a_condition_reads_the_number_that_was_sent(send, op, value, number, expected):
    rule = {"require": [{"conditions": [{"path": "args.n", "op": op, "value": value}]}]}
    assert verdict(json.loads(send(rule)(f'{{"n":{number}}}'))) == expected


def test_so_does_a_schema(send):
    validated = send({"validate": True})
    answers = [validated(f'{{"n":{number}}}') for number in ("1000.00", "1000.00000000000000001")]
    assert [verdict(json.loads(answer)) for answer in answers] == ["ran", "invalid_arguments"]


def test_redaction_sees_every_digit(send):
    answer = send({"redact": {"patterns": ["0000000007"]}})('{"n":1.000000000000000007,"m":1.50}')
    assert "0000000007" not in answer and '"m":1.50' in answer
