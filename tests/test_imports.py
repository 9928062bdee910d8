"""Which part of the package may know which, and what a small program loads."""

import ast
import graphlib
import re
import subprocess
import sys
from importlib.util import resolve_name

from support import ROOT, modules_loaded_by

PACKAGE = ROOT / "src/mcpguard"
TOP_DOWN = """__init__ _cli _gateway _guard _verbs _advisor _adapters _files
    _rules _engine _stores _observe _secrets _conditions _refusal _names _values _masking
    _text""".split()  # noqa: SIM905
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


def test_no_modules_import_each_other_in_a_circle():
    def module_of(file):
        return f"mcpguard.{file[:-3].replace('/', '.')}".removesuffix(".__init__")

    modules = {module_of(str(file.relative_to(PACKAGE))) for file in PACKAGE.rglob("*.py")}
    graph = graphlib.TopologicalSorter()
    for file, _, name in imports():
        imported = name if name in modules else name.rpartition(".")[0]
        if imported in modules:
            graph.add(module_of(file), imported)
    assert len(list(graph.static_order())) > 100  # it raises for a circle, and names it


def test_the_basic_decorators_load_the_modules_that_the_contributors_page_lists():
    script = """
import asyncio, mcpguard
guard = mcpguard.Guard()

@guard.deny_if("args.vmid", "eq", 105)
@guard.rate_limit("10/minute")
@guard.validate(lambda call: True)
@guard.require_confirm()
async def stop(vmid: int): ...

asyncio.run(stop(200, confirm=True))
"""
    loaded = modules_loaded_by(script)
    paths = [name.replace(".", "/") + ".py" for name in loaded if name.startswith("mcpguard.")]
    files = {path.removeprefix("mcpguard/") for path in paths if (ROOT / "src" / path).exists()}
    page = (ROOT / "docs/contributing.md").read_text()
    reading_order = page.partition("## The core, in reading order")[2].partition("\n## ")[0]
    listed = set(re.findall(r"`([\w/]+\.py)`", reading_order))
    assert files == listed
    assert loaded.isdisjoint({"yaml", "redis", "sqlite3", "structlog", "mcp", "click"})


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
