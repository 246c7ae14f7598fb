"""All that docs/feature-map.md says Stretto has, it has."""

import inspect
import re
from functools import cache
from importlib import import_module
from pathlib import Path

import pytest

import stretto
from stretto import core, errors, events, models
from stretto.cli import COMMANDS
from stretto.patterns import goal, rules

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "feature-map.md").read_text()
OURS = [row.split(" | ")[1] for row in PAGE.splitlines() if row.startswith("| ")]
NAMES = sorted({name for cell in OURS for name in re.findall(r"`([^`]+)`", cell)})


@cache
def owner(name):
    """A package, a public name, or a pattern's result class, which stays in its pattern's module."""
    if name in ("definitions", "workspace", "observe", "integrations"):
        return import_module(f"stretto.{name}")
    for module in (stretto, errors, events, core, models, goal, rules):
        if hasattr(module, name):
            return getattr(module, name)
    return getattr(inspect.getmodule(getattr(stretto, name.removesuffix("Result"))), name)


def exists(text):
    if text.startswith("stretto "):
        return text.removeprefix("stretto ") in COMMANDS
    name, member, arguments = re.fullmatch(r"(\w+)(?:\.(\w+))?(?:\((.+)\))?", text).groups()
    found = owner(name)
    if member in getattr(found, "__dataclass_fields__", ()):
        return True
    found = getattr(found, member) if member else found
    return not arguments or set(re.findall(r"\w+", arguments)) <= set(inspect.signature(found).parameters)


def test_every_name_option_and_command_in_our_column_exists():
    assert len(NAMES) > 100 and [name for name in NAMES if not exists(name)] == []


@pytest.mark.parametrize("text", ["stretto fly", "Race(evaluator=)"])
def test_the_check_can_fail(text):
    assert not exists(text)


def test_every_link_leads_to_a_page_and_its_heading():
    for page, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", PAGE):
        headings = re.findall(r"^#+ (.+)", (DOCS / page).read_text(), re.MULTILINE)
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings], page
