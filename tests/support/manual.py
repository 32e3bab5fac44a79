"""Reads the manual, and types its recipes."""

import re

from support.programs import PROJECT, shell

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


def section(page, heading):
    return re.search(rf"(?ms)^#+ {heading}\n(.*?)(?=^##+ |\Z)", (PROJECT / page).read_text())[1]


def blocks(page, heading, language="sh"):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```$", section(page, heading))


def follow(page, heading, **options):
    assert blocks(page, heading)
    return "".join(shell("sh", "-ec", block, **options).stdout for block in blocks(page, heading))
