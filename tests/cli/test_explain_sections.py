"""`explain` takes the facts of a call, and says which sections applied."""

import pytest

from section_helpers import has, on
from support import ROOT

TEAM = str(ROOT / "examples/team/policy.yaml")
REBOOT = "explain", TEAM, "reboot_vm", '{"tenant": "acme", "vmid": 101}'
OPERATOR = "--caller", "ann", "--scope", "vm:read", "--scope", "vm:write", "--claim", "tenant=acme"


def lines(result, label):
    return [line[9:] for line in result.stdout.splitlines() if line.startswith(label)]


def test_an_operator_in_office_hours(run):
    result = run(*REBOOT, *OPERATOR, "--at", "2026-07-06T16:59")
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        "Verdict: allowed",
        "Rule:    policy.yaml: sections[1].tools.reboot_vm",
        "Section: applies (policy.yaml: sections[1])",
        "Section: does not apply (policy.yaml: sections[3])",
        "Limit:   3 per hour, scope caller (policy.yaml: sections[1].tools.reboot_vm.limits[0])",
        "Limit:   60 per minute, scope caller (policy.yaml: all_tools.limits[0])",
    ]


@pytest.mark.parametrize("moment", ["2026-07-06T17:00", "2026-07-06T15:00Z", "2026-07-05 12:00"])
def test_an_operator_after_hours(run, moment):
    result = run(*REBOOT, *OPERATOR, "--at", moment)
    assert (result.exit_code, lines(result, "Verdict")) == (1, ["denied"])
    assert lines(result, "Section")[1] == "applies (policy.yaml: sections[3])"


def test_a_viewer_and_a_plain_name(run):
    assert lines(run(*REBOOT, "--scope", "vm:read"), "Section") == [
        "ruled out by the caller or the server (policy.yaml: sections[1])",
        "not reached (policy.yaml: sections[3])",
    ]
    in_doubt, _ = lines(run(*REBOOT, "--caller", "ann"), "Section")
    assert in_doubt.startswith(
        "for its allow, ruled out by the caller or the server; for its other"
    )


def test_claims_are_json_or_text_and_are_not_shown(run, policy):
    when = [on("caller.claims.org.id", "eq", 4711), on("caller.claims.teams", "contains", "a=b")]
    args = "explain", policy({}, sections=[{"when": when, "tools": {"t": {}}}]), "t"
    for teams in 'teams=["a=b"]', "teams=a=b":
        result = run(*args, "--claim", "org.id=4711", "--claim", teams)
        assert (result.exit_code, "4711" in result.output) == (0, False)
    assert run(*args, "--claim", 'org.id="4711"', "--claim", "teams=a=b").exit_code == 1


def test_the_server_flag_decides_which_sections_apply(run, policy):
    section = {"when": [on("server", "eq", "lab"), has("a")], "tools": {"t": {}}}
    args = "explain", policy({}, sections=[section]), "t", "--scope", "a"
    assert [run(*args, "--server", name).exit_code for name in ("lab", "prod")] == [0, 1]
    assert "add --server" in run(*args).stdout


@pytest.mark.parametrize(
    "flags",
    [
        ("--claim", "tenant"),
        ("--claim", "=a"),
        ("--claim", "a=1", "--claim", "a=2"),
        ("--claim", "a=1", "--claim", "a.b.c=2"),
        ("--at", "noon"),
        ("--server", ""),
        ("--caller", " "),
    ],
)
def test_a_bad_flag_is_named_and_exits_with_2(run, flags):
    result = run(*REBOOT, *flags)
    assert result.exit_code == 2
    assert flags[0].strip("-") in result.stderr
