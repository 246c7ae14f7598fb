"""Every ```python block of the manual runs. A page's blocks share one namespace."""

import ast
import inspect
import re
import sys
from pathlib import Path
from types import ModuleType

import pytest

from stretto.testing import forbid_real_requests

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))] if BLOCK.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
async def test_the_examples_on_a_page_run(page, tmp_path, monkeypatch):
    module, text = ModuleType("example"), page.read_text()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module)
    with forbid_real_requests():
        for block in BLOCK.finditer(text):
            source = "\n" * text.count("\n", 0, block.start(1)) + block[1]
            outcome = eval(compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), vars(module))
            if inspect.iscoroutine(outcome):
                await outcome
