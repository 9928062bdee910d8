"""The code, policies and links in the docs."""

import re
import subprocess
import sys

import pytest

from mcpguard import Guard
from mcpguard._files.policy_tests import load_tests
from support import ROOT, needs_mcp2

PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("examples/**/*.md")),
]
REDIS = "redis://localhost:6379"


def blocks(*languages):
    """The snippets of frameworks.md are run in tests/adapters/frameworks."""
    for page in (page for page in PAGES if page.name != "frameworks.md"):
        found = re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(), re.S | re.M)
        for number, (language, body) in enumerate(found):
            if language in languages:
                following = found[number + 1] if number + 1 < len(found) else ("", "")
                earlier = [text for _, text in found[:number]]
                yield pytest.param(language, body, following, earlier, id=f"{page.name}-{number}")


def save_named_blocks(bodies, folder):
    """A block whose first line is a comment such as `# lab.py` is a file that later blocks use."""
    for body in bodies:
        if named := re.match(r"# ([\w.-]+\.(?:py|yaml))\n", body):
            (folder / named[1]).write_text(body)


@pytest.mark.slow
@needs_mcp2
@pytest.mark.parametrize(("language", "body", "following", "earlier"), list(blocks("python")))
def test_each_python_block_runs_and_prints_what_the_page_shows(
    language, body, following, earlier, tmp_path, request
):
    if REDIS in body:
        body = body.replace(REDIS, request.getfixturevalue("redis_url"))
    script = tmp_path / "snippet.py"
    script.write_text(body)
    save_named_blocks(earlier, tmp_path)
    run = subprocess.run(
        [sys.executable, script], cwd=tmp_path, input="", capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    if following[0] == "text":  # its output, but for how long there is to wait
        assert re.sub(r"Wait \d+", "", run.stdout) == re.sub(r"Wait \d+", "", following[1])


@pytest.mark.parametrize(
    ("language", "body", "following", "earlier"),
    [
        block
        for block in blocks("json", "yaml")
        if re.search(r'^\W*version"?:', block.values[1], re.M)
    ],
)
async def test_each_policy_in_the_docs_loads(language, body, following, earlier, tmp_path):
    (path := tmp_path / f"policy.{language}").write_text(body)
    if "\ntests:" in body:
        assert load_tests(path)
    else:
        assert (await Guard.from_file(path).authorize("no_such_tool")).code in ("allowed", "denied")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
