"""Which part of the package may know which."""

import ast
import subprocess
import sys
from importlib.util import resolve_name

from support import ROOT

PACKAGE = ROOT / "src/mcpguard"
TOP_DOWN = """__init__ _cli _gateway _guard _verbs _advisor _adapters _files
    _rules _engine _stores _observe _conditions _refusal _values _text""".split()  # noqa: SIM905
HOSTS = ("mcp", "fastmcp", "agents", "pydantic_ai", "langchain", "langgraph", "google", "claude")


def imports():
    """Each file, its part, and a name that it imports: in a function or for type checkers too."""
    for source in sorted(PACKAGE.rglob("*.py")):
        file = source.relative_to(PACKAGE)
        part, home = file.parts[0].removesuffix(".py"), ".".join(["mcpguard", *file.parent.parts])
        for node in ast.walk(ast.parse(source.read_text())):
            if isinstance(node, ast.Import):
                yield from ((str(file), part, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), home)
                yield from ((str(file), part, f"{module}.{alias.name}") for alias in node.names)


def test_imports_point_down():
    own = [(file, part, name) for file, part, name in imports() if name.startswith("mcpguard.")]
    rank = TOP_DOWN.index
    assert len(own) > 100
    assert [(file, name) for file, part, name in own if rank(name.split(".")[1]) < rank(part)] == []


def test_only_the_adapters_and_the_gateway_import_mcp_or_a_framework():
    foreign = [(part, name) for _, part, name in imports() if not name.startswith("mcpguard")]
    assert {part for part, name in foreign if name.startswith(HOSTS)} == {"_adapters", "_gateway"}


def test_the_advisor_is_not_imported_until_it_is_used():
    script = """
import asyncio, sys, mcpguard
guard = mcpguard.Guard.from_dict({"version": 1, "default": "deny", "tools": {"a": {}}})
asyncio.run(guard.authorize("a"))
print("mcpguard._advisor" in sys.modules)
guard.lint([{"name": "a", "inputSchema": {}}])
print("mcpguard._advisor" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"False", b"True"]
