"""The manual is complete, names only what exists, and its links work."""

import re

import pytest
from support.manual import PAGES, blocks
from support.programs import (
    PROJECT,
    archive_script,
)

import hermes_memory_sync as engine

COMMANDS = {**engine.COMMANDS, **archive_script["COMMANDS"]}


def test_each_command_is_documented():
    page = (PROJECT / "docs/commands.md").read_text()
    assert [name for name in COMMANDS if f"`{name}`" not in page] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_each_flag_that_a_page_names_exists(page):
    options = [*engine.PLACE_OPTIONS, *(o for c in COMMANDS.values() for o in c.options)]
    text = re.sub(r"(?m)(^ *|`)(git|pipx|hermes) [^`\n]*", "", page.read_text())
    named = {
        flag.replace("--no-", "--") for flag in re.findall(r"(?<![\w-])--[a-z-]+\w\b(?!-)", text)
    }
    assert named <= {"--help", *(option.name.replace("--no-", "--") for option in options)}


def test_links_lead_somewhere_and_the_readme_lists_every_page():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            text = (page.parent / target if target else page).read_text()
            titles = re.findall(r"(?m)^#+ (.*)", re.sub("[?,.']", "", text))
            headings = [title.lower().replace(" ", "-") for title in titles]
            assert not anchor or anchor in headings, (page, target, anchor)
    assert all(f"(docs/{page.name})" in PAGES[0].read_text() for page in PAGES[1:])


def test_a_test_follows_every_recipe():
    """Those that run the tests or the benchmark are left out."""
    tests = "".join(path.read_text() for path in PROJECT.glob("tests/manual/*.py"))
    named = re.findall(r'follow\([^,]+, "(.+?)"', tests) + ["git-crypt", "age"]
    recipes = [
        (page.name, heading)
        for page in PAGES
        for heading in re.findall(r"(?m)^#+ (.*)", page.read_text())
        if any("tests/" not in block for block in blocks(page, re.escape(heading)))
    ]
    assert len(recipes) > 20
    assert [r for r in recipes if not any(re.fullmatch(name, r[1]) for name in named)] == []
