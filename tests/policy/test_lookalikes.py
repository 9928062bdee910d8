"""Keys that differ only by case from one that a rule reads."""

import pytest

from mcpguard._conditions.lookalikes import lookalikes
from mcpguard._conditions.paths import parse_path


@pytest.mark.parametrize(
    ("read", "arguments", "expected"),
    [
        ("vmid", {"vmid": 1, "Node": 2}, ""),
        ("vmid", {"vmid": 1, "VMID": 2, "vmId": None}, "VMID vmId"),
        ("vmId", {"vmid": 1}, "vmid"),
        ("vmid VMID", {"VMID": 1}, "VMID"),
        ("disk", {"d\u0131\u017f\u212a": 1, "D\u0130SK": 1}, "d\u0131\u017f\u212a D\u0130SK"),
        ("strasse", {"straße": 1}, "straße"),
        ("a.b", {"A": {"b": 1}, "a": {"B": 1}, "c": {"B": 1}}, "A a.B"),
        ("a.b", {"a": [{"B": 1}], "B": 1}, ""),
        ("a.*.size", {"a": [{"size": 1}, {"Size": 1}, {"Size": 2}, None, "x"]}, "a.*.Size"),
        ("a.*.size", {"a": {"one": {"SIZE": 1}}}, "a.one.SIZE"),
        ("*.x a.y", {"a": {"X": 1, "Y": 1}, "b": {"X": 1, "Y": 1}}, "a.Y a.X b.X"),
        ("*", {"A": 1, "*": 1}, ""),
        ("", {"A": 1}, ""),
        ("vmid", {f"key{n}": n for n in range(1000)} | {"Vmid": 1}, "Vmid"),
    ],
)
def test_the_search_finds_the_same_each_time(read, arguments, expected):
    search = lookalikes(parse_path(f"args.{path}") for path in read.split())
    assert search({"a": 1, "b": 1}) == []
    for _ in range(2):
        assert [".".join(path.steps) for path in search(arguments)] == expected.split()
