import textwrap

import pytest

from stretto.testing import FunctionModel


@pytest.fixture(autouse=True)
def _own_folders(tmp_path, monkeypatch):
    """Each test has an empty project and settings of its own."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("STRETTO_HOME", str(tmp_path / "home"))


@pytest.fixture
def write(tmp_path):
    def write(text, name="flow.yaml"):
        (file := tmp_path / "project" / name).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text).lstrip("\n"), "utf-8")
        return name

    return write


@pytest.fixture
def echo():
    """A model that answers `instructions(prompt)`."""

    def answer(request):
        first = request.messages[0]
        return f"{first.text if first.role == 'system' else ''}({request.prompt})"

    return FunctionModel(answer)
