import subprocess
from pathlib import Path

import pytest


class Repository:
    def __init__(self, path):
        self.path = Path(path)

    def git(self, *arguments):
        identity = "-c", "user.name=Test", "-c", "user.email=test@example.com"
        done = subprocess.run(["git", *identity, *arguments], cwd=self.path, capture_output=True, text=True, check=True)
        return done.stdout.strip()

    def put(self, files):
        for name, content in files.items():
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                path.unlink()
            else:
                path.write_bytes(content.encode() if isinstance(content, str) else content)

    def commit(self, files, message="Change"):
        self.put(files)
        self.git("add", "--all")
        self.git("commit", "--allow-empty", "-m", message)

    def script(self, name):
        """A program that leaves a trace if anything runs it."""
        path = self.path.parent / name
        path.write_text(f"#!/bin/sh\ntouch {self.path.parent}/ran\ncat\n")
        path.chmod(0o755)
        return str(path)

    @property
    def ran(self):
        return (self.path.parent / "ran").exists()


@pytest.fixture
def repo(tmp_path, monkeypatch):
    monkeypatch.setenv("STRETTO_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    (tmp_path / "repo").mkdir()
    monkeypatch.chdir(tmp_path / "repo")
    repository = Repository(tmp_path / "repo")
    repository.git("init", "--template=", "--initial-branch=main")
    return repository
