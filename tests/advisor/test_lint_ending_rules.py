"""What `lint` makes of the rules that see how a call ends."""

import pytest

from advisor.catalogs import tool
from advisor.linting import lint, only


@pytest.mark.parametrize(
    "entry", [{"max_in_flight": 1}, {"time_limit": 1}, {"redact": True}, {"max_result": 1}]
)
def test_they_do_not_restrict_a_risky_tool(entry):
    only(lint({"drop_table": entry}, [tool("drop_table")]), "unrestricted")


def test_a_cap_for_each_value_of_an_argument_that_is_not_there():
    cap = {"max_in_flight": {"max": 1, "per": "args.vmid"}}
    findings = lint({"vm_list": {}, "vm_get_status": {}}, all_tools=cap)
    assert only(findings, "always_refused", "args.vmid").tools == ("vm_list",)
