from pathlib import Path
from typing import get_args, get_type_hints

import pytest

from mcpguard import Guard
from mcpguard._conditions.operators import OPERATORS
from support import ROOT, needs_mcp2


@needs_mcp2
@pytest.mark.slow
def test_users_code_keeps_its_types_and_a_misspelling_is_an_error():
    mypy = pytest.importorskip("mypy.api")
    sample = Path(__file__).with_name("api.py")
    report, _, status = mypy.run(["--strict", f"--cache-dir={ROOT / '.mypy_cache'}", str(sample)])
    assert status == 0, report


def test_the_type_of_an_operator_names_every_operator():
    operator, _ = get_args(get_type_hints(Guard.require)["op"])
    assert set(get_args(operator)) == set(OPERATORS)


def test_a_file_takes_every_option_but_the_default():
    (options,) = get_args(get_type_hints(Guard.from_file)["options"])
    own = get_type_hints(Guard.__init__)
    assert get_type_hints(options) == {n: own[n] for n in own.keys() - {"default", "return"}}
