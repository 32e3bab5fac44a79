"""Draws docs/overview.png: the overview of a sample home, as Chromium shows it.

Usage, after tests/run has made .venv:  .venv/bin/python tests/picture.py
"""

import os
import re
import sys
import tempfile
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from support.month import live_a_month
from support.programs import PROJECT, shell
from support.world import World

import hermes_memory_sync as engine

STYLE = """
body { font: 15px/1.5 sans-serif; color: #222; background: white; margin: 16px 32px }
h1 { font-size: 1.6em } h2 { font-size: 1.3em } h3 { font-size: 1.05em; margin-bottom: 0 }
a { color: #6b4fd8 } code { font-size: 0.9em } ul, p { margin: 0.5em 0 }
table { border-collapse: collapse; margin-bottom: 10px }
td, th { border: 1px solid #ddd; padding: 3px 10px }
details { background: #e8f1fc; border-radius: 4px; padding: 8px 14px; margin: 10px 0 }
summary { font-weight: bold } details[open] summary { list-style: none }
.warning, .question { background: #fdf0e3 } .danger { background: #fde8ea }
"""
CALLOUT = (
    r"(?s)<blockquote>\n<p>\[!(?P<kind>\w+)\](?P<fold>-?) (?P<title>[^\n<]*)(?P<rest>.*?)</bl\w+>"
)
CHROMIUM = (
    "chromium --headless --disable-gpu --disable-quic --no-first-run --hide-scrollbars "
    "--disable-background-networking --disable-component-update --disable-sync"
)


def as_html(page):
    """Return a page without its properties, and with callouts as Obsidian documents them."""

    def callout(found):
        state = "" if found["fold"] else "open"
        title = f"<summary>{found['title']}</summary>"
        return f"<details class={found['kind']} {state}>{title}<p>{found['rest']}</details>"

    html = MarkdownIt().enable("table").render(engine.MarkdownFile.split(page).body)
    return f"<meta charset=utf-8><style>{STYLE}</style>{re.sub(CALLOUT, callout, html)}"


def draw(html, picture, folder, height):
    (folder / "page.html").write_text(html)
    options = [f"--user-data-dir={folder}/chromium", f"--window-size=800,{height}"]
    options += ["--no-sandbox"] if os.geteuid() == 0 else []
    shell(*CHROMIUM.split(), *options, f"--screenshot={picture}", (folder / "page.html").as_uri())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patches:
        patches.setenv("HOME", scratch)
        server = live_a_month(World(Path(scratch)), patches)
        server.run("init", "--no-cron", "--chat", "--all-profiles")
        draw(as_html(server.overview()), PROJECT / "docs/overview.png", Path(scratch), 1180)
