"""The engine keeps to the sections that it lists, and the archive script to its interface."""

import ast
import re
from functools import cache
from pathlib import Path, PurePath

import pytest
from support.programs import ARCHIVE

import hermes_memory_sync as engine

SOURCE = Path(engine.__file__).read_text()
BANNER = re.compile(r"(?m)^# =+\n# (.*)\n# =+\n")
LISTED = dict(re.findall(r"(?m)^    ([A-Z][\w -]*?) {2,}(pure)?", engine.__doc__))
# What pure code may import. `sys` is for `maxsize`, and `Path` only names a file.
HARMLESS = re.split(
    r"\s+",
    """abc bisect collections collections.abc contextlib datetime difflib enum errno functools
    hashlib html itertools json pathlib re sys typing unicodedata urllib.parse""",
)
IO_BUILTINS = {"open", "print", "input", "exec", "eval", "__import__"}
IO_ATTRIBUTES = {*dir(Path), "now", "today", "stdin", "stdout", "stderr", "argv"} - {
    *dir(PurePath),
    *["replace", "group", "owner"],  # Names that texts, matches and comparisons have too.
}


@cache
def sections(source):
    """Return the syntax tree of the imports, then those of the sections by their names."""
    head, *parts = BANNER.split(source)
    return ast.parse(head), {name: ast.parse(code) for name, code in zip(parts[::2], parts[1::2])}


def defined_in(tree):
    names = {node.name for node in tree.body if isinstance(node, (ast.FunctionDef, ast.ClassDef))}
    assignments = [node for node in tree.body if isinstance(node, (ast.Assign, ast.AnnAssign))]
    return names | {name for node in assignments for name in names_in(node, ast.Store)}


def names_in(tree, context=ast.Load):
    nodes = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    return {node.id for node in nodes if isinstance(node.ctx, context)}


def globals_used(tree):
    """Return the names that a section reads, less the local ones of each of its definitions."""
    used = set()
    for top in tree.body:
        parameters = {node.arg for node in ast.walk(top) if isinstance(node, ast.arg)}
        used |= names_in(top) - names_in(top, ast.Store) - parameters
    return used


@cache
def imports_in(tree):
    """Return the module that each imported name is from."""
    nodes = (node for node in ast.walk(tree) if isinstance(node, (ast.Import, ast.ImportFrom)))
    return {a.name: getattr(node, "module", a.name) for node in nodes for a in node.names}


def uses_from_below(source):
    found, below = [], set()
    for name, tree in reversed(sections(source)[1].items()):
        found += [(name, used) for used in globals_used(tree) & below]
        below |= defined_in(tree)
    return found


def io_in_pure_sections(source):
    head, trees = sections(source)
    found = []
    for name, tree in trees.items():
        imports = imports_in(head) | imports_in(tree)
        impure = IO_BUILTINS | {name for name, module in imports.items() if module not in HARMLESS}
        attributes = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
        io = (globals_used(tree) & impure) | (attributes & IO_ATTRIBUTES)
        found += [(name, used) for used in io if LISTED[name]]
    return found


def test_the_sections_are_those_listed_at_the_top_and_the_pure_ones_come_first():
    assert list(sections(SOURCE)[1]) == list(LISTED)
    assert list(LISTED.values()) == sorted(LISTED.values(), reverse=True)


def test_each_section_uses_only_those_above_it():
    assert uses_from_below(SOURCE) == []


def test_the_pure_sections_do_no_io():
    assert io_in_pure_sections(SOURCE) == []


@pytest.mark.parametrize(
    ("check", "code", "name"),
    [
        (uses_from_below, "Place", "Place"),
        (io_in_pure_sections, "time.time()", "time"),
        (io_in_pure_sections, "open('x')", "open"),
        (io_in_pure_sections, "Path().exists()", "exists"),
        (io_in_pure_sections, "datetime.now()", "now"),
    ],
)
def test_a_breach_is_found(check, code, name):
    breached = SOURCE.replace("\ndef compare(", f"\ndef breach():\n    {code}\ndef compare(")
    assert check(breached) == [("Plans", name)]


def test_the_archive_script_imports_the_named_interface_and_no_more():
    imports = imports_in(ast.parse(ARCHIVE.read_text()))
    from_engine = [name for name, module in imports.items() if module == engine.__name__]
    assert sorted(from_engine) == sorted(engine.ARCHIVE_INTERFACE + engine.ARCHIVE_HELPERS)


def test_the_archive_script_leaves_the_parts_of_a_transaction_alone():
    nodes = ast.walk(ast.parse(ARCHIVE.read_text()))
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    assert "apply" in attributes
    assert attributes.isdisjoint({"committer", "pages", "backlog", "carry_out"})
