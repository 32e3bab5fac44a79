"""Reads a generated page as a Markdown viewer does."""

from urllib.parse import unquote

from markdown_it import MarkdownIt

import hermes_memory_sync as engine


def inline_tokens(path):
    blocks = MarkdownIt().enable("table").parse(engine.MarkdownFile.split(path.read_text()).body)
    return [token for block in blocks for token in block.children or ()]


def linked_files(path):
    """Return where a page's links lead. Each must be relative and exact."""
    targets = [t.attrs["href"] for t in inline_tokens(path) if t.type == "link_open"]
    assert all(target.startswith(("./", "../")) for target in targets), targets
    return [(path.parent / unquote(target)).resolve(strict=True) for target in targets]
