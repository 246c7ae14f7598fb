"""A type checker follows a user's types through the patterns and the examples."""

import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.live
@pytest.mark.timeout(600)
def test_mypy_finds_the_expected_types_and_no_fault(tmp_path):
    command = [sys.executable, "-m", "mypy", "--cache-dir", tmp_path, "tests/patterns/typed.py", "examples"]
    checked = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout + checked.stderr
