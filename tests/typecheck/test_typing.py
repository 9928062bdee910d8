from pathlib import Path

import pytest

from support import ROOT, needs_mcp2


@needs_mcp2
def test_decorated_handlers_and_wrapped_objects_keep_their_types():
    mypy = pytest.importorskip("mypy.api")
    sample = Path(__file__).with_name("api.py")
    report, _, status = mypy.run(["--strict", f"--cache-dir={ROOT / '.mypy_cache'}", str(sample)])
    assert status == 0, report
