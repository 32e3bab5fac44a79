"""Reads the manual, and types its recipes."""

import re
import textwrap

from support.programs import PROJECT, shell

PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]


def section(page, heading):
    return re.search(rf"(?ms)^#+ {heading}\n(.*?)(?=^##+ |\Z)", (PROJECT / page).read_text())[1]


def blocks(page, heading, language="sh"):
    found = re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```$", section(page, heading))
    return [textwrap.dedent(block) for block in found]


def follow(page, heading, **options):
    assert blocks(page, heading)
    return "".join(shell("sh", "-ec", block, **options).stdout for block in blocks(page, heading))
