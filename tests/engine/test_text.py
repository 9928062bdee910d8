"""What `str(call)` shows a person."""

import base64
import hashlib
import http
import json
import math

import pytest

from mcpguard import Call
from mcpguard._text import digest
from policies import nested

TOKEN = "ghp_" + "a1" * 18


@pytest.mark.parametrize(
    ("arguments", "shown"),
    [
        ({"a": [1, None, 1.5, "é", "[x"]}, '{"a": [1, null, 1.5, "é", "[x"]}'),
        ({"DB-Password": "x", "apiKey": {}}, '{"DB-Password": "[masked]", "apiKey": "[masked]"}'),
        ({"max_tokens": 1, "author": "x"}, '{"max_tokens": 1, "author": "x"}'),
        ({"name": "API_KEY", "value": "x"}, '{"name": "API_KEY", "value": "[masked]"}'),
        ({"a": '{"token":"x"}'}, r'{"a": "{\"token\": \"[masked]\"}"}'),
        ({"a": "redis://me:x@db"}, '{"a": "redis://me:[masked]@db"}'),
        ({"a": "db://me@corp:p@$s@db"}, '{"a": "db://me@corp:[masked]@db"}'),
        ({"a": "psql db://me:x@db"}, '{"a": "psql db://me:[masked]@db"}'),
        ({"Name": "TOKEN", "Value": "x"}, '{"Name": "TOKEN", "Value": "[masked]"}'),
        ({"a": "postgres://app:Zq7&x@db"}, '{"a": "postgres://app:[masked]@db"}'),
        ({"a": "db://app:Zq#7?'(x@db/a?b=1"}, '{"a": "db://app:[masked]@db/a?b=1"}'),
        ({"password_for_db": "x"}, '{"password_for_db": "[masked]"}'),
        (
            {"a": "x://h?q=1&api_key=a%2Bb#sig=c"},
            '{"a": "x://h?q=1&api_key=[masked]#sig=[masked]"}',
        ),
        ({"a": ["Authorization: Bearer a/b"]}, '{"a": ["Authorization: [masked]"]}'),
        ({"a": ["PASS=p@ss!1", "--pin=471100"]}, '{"a": ["PASS=[masked]", "--pin=[masked]"]}'),
        ({"a": f"echo {TOKEN}|gh; ({TOKEN})"}, '{"a": "echo [masked]|gh; ([masked])"}'),
        ({"a": "DB_PASS=hunter2 psql;reboot"}, '{"a": "DB_PASS=[masked] psql;reboot"}'),
        ({"a": "login --token=a1b2c3;reboot"}, '{"a": "login --token=[masked];reboot"}'),
        ({"pat": TOKEN}, '{"pat": "[masked]"}'),
        ({"a": f"curl -H 'X: token {TOKEN}' h"}, """{"a": "curl -H 'X: token [masked]' h"}"""),
        ({"a": f"git clone https://{TOKEN}@h/a"}, '{"a": "git clone https://[masked]@h/a"}'),
        ({"a": f"https://{'a1' * 20}@h/a"}, '{"a": "https://[masked]@h/a"}'),
        # A mask hides nothing that the person must know.
        ({"a": "x://h?token=a&reboot"}, '{"a": "x://h?token=[masked]&reboot"}'),
        *[
            ({"a": text}, json.dumps({"a": text}))
            for text in (
                "x://h?token=$(reboot)",
                "x://h?token=a;reboot",
                "x://h?a&token=reboot&&$token",
                "x://h?a&RESTIC_PASSWORD_COMMAND=reboot restic check",
                "file:///tmp/a?token=/../../etc/passwd",
                "file:///tmp/a?token=%2F..%2Fetc",
                "x://h?key=customers&code=reboot",
                "DB_PASSWORD=x reboot",
                "credential.helper=reboot",
                "SSH_KEY=/root/.ssh/id_rsa",
                "secret:prod",
                "TOKEN=token /sbin/reboot",
                "--use-auth=disabled",
                "--secret=prod-db1",
                "git push origin :sk-proj-release-2024-production",
                f"rm -rf whsec_{'A' * 32}/x/y",
                "kubectl delete namespace Bearer production-database-primary-1",
                "curl eyJaaaaaaaa.eyJaaaaaaaaaaaaaaaaaaaa.com",
                f"https://{TOKEN}.example.com/{TOKEN}/a",
                f"{TOKEN}@example.com",
            )
        ],
        ({"a": "https://bad:443?q#@good/"}, '{"a": "https://bad:443?q#@good/"}'),
        ({"a": "https://u:p@bad#@good/"}, '{"a": "https://u:[masked]@bad#@good/"}'),
        ({"a": "echo x://u:;reboot;@h"}, '{"a": "echo x://u:;reboot;@h"}'),
        ({"a": "x://u:;reboot;@h"}, '{"a": "x://u:;reboot;@h"}'),
        ({"a": "x://u:$(reboot)@h ; ls"}, '{"a": "x://u:$(reboot)@h ; ls"}'),
        ({"a": "x://u:a&reboot&b@h"}, '{"a": "x://u:[masked]&reboot&[masked]@h"}'),
        ({"a": "x://u:a`reboot`@h"}, '{"a": "x://u:[masked]`reboot`@h"}'),
        ({"a": "x://u:a;rm$IFS*$IFS@h"}, '{"a": "x://u:[masked];rm$IFS*$IFS@h"}'),
        ({"a": "x://u:a@h;reboot"}, '{"a": "x://u:[masked]@h;reboot"}'),
        ({"a": "x://u:a;reboot @h"}, '{"a": "x://u:a;reboot @h"}'),
        ({"a": "https://bad:443/@good"}, '{"a": "https://bad:443/@good"}'),
        ({"a": "é\ufe0f\u3164\U000e0100\u2800"}, r'{"a": "é\ufe0f\u3164\U000e0100\u2800"}'),
        ({"secret_name": "prod"}, '{"secret_name": "prod"}'),
        ({"a": "\x1b[2J\u202e\n"}, r'{"a": "\u001b[2J\u202e\n"}'),
        ({"a": [math.nan, 10**5000, b"x"]}, '{"a": ["nan", "<int>", "<bytes>"]}'),
        ({"a": nested(500)}, '{"a": ' + "[" * 63 + '"[masked]"' + "]" * 63 + "}"),
    ],
)
def test_secrets_are_masked_and_control_characters_escaped(arguments, shown):
    assert str(Call("t\n", arguments, "ann")) == f"Tool: t\\n\nCaller: ann\nArguments: {shown}"


@pytest.mark.parametrize(
    "parts",
    [
        (),
        ("anonymous", 200),
        ('é"\n\ud800', -(10**40), True, None, 1.0, float("nan")),
        ({"b": [1, {"a": ()}], "a": "x"}, b"bytes", http.HTTPStatus.OK),
        *[(n,) for n in range(20)],
    ],
)
def test_a_digest_follows_the_recipe_of_stored_keys(parts):
    hashed = hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).digest()
    assert digest(*parts) == base64.urlsafe_b64encode(hashed[:16]).decode().rstrip("=")
