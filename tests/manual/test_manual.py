"""The manual is complete, and its links work."""

import re

import pytest
from support.manual import PAGES, blocks, section
from support.programs import (
    PROJECT,
    archive_script,
)

import hermes_memory_sync as engine

COMMANDS = {**engine.COMMANDS, **archive_script["COMMANDS"]}


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_and_flag_is_documented(name):
    text = section("docs/commands.md", name) + section("docs/commands.md", "Settings")
    options = [*COMMANDS[name].options, *engine.PLACE_OPTIONS]
    flags = [option.name for option in options if option.name.startswith("-")]
    assert [flag for flag in flags if not re.search(f"`{flag}[` ]", text)] == []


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
