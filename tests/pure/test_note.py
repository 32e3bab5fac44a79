"""The note format: what is forgiven, what is kept and what is damage."""

import random

import pytest
from support.inputs import PIECES, random_memory
from support.world import read_note

import hermes_memory_sync as engine

HEAD = "---\nsource: hermes-agent\n---\n\n"


def read(body, known=()):
    return read_note(HEAD + body, known=engine.ExpectedEntries(known))


def write(entries, note=None):
    return engine.USER.render_note(note or engine.Note([], []), entries, "r0", (), "").decode()


def test_any_entries_that_hermes_can_hold_read_back_identical(world):
    rng = random.Random(2)
    for _ in range(2000):
        data = random_memory(rng)
        world.memory_file().write_bytes(data)
        entries = engine.USER.parse(data, "")
        assert entries == world.memory()
        for known in (engine.ExpectedEntries(entries), None):
            assert read_note(write(entries), known=known).entries == entries


def test_whatever_the_owner_types_is_refused_or_survives_a_rewrite():
    rng, accepted = random.Random(4), 0
    for _ in range(6000):
        try:
            note = read("".join(rng.choices([*PIECES, *["\n## Entry\n"] * 5], k=14)))
        except engine.SyncError:
            continue
        accepted += 1
        entries = [entry for entry in note.entries if rng.random() < 0.7] + ["new"]
        text = write(entries, note)
        assert read_note(text, known=engine.ExpectedEntries(entries)).entries == entries
        assert all(a in text for block in note.blocks for a in block.asides if a[0] == "%")
    assert accepted > 500


@pytest.mark.parametrize(
    "entry",
    [
        *[
            "a\n---\nb",
            "## Entry 2",
            "tagged ^abc123",
            "tagged ^tea",
            "see [[hidden words|alias]]",
            "```sh\nopen",
            "100%% sure",
            "in /<region>/",
        ],
        *["![x](https://example.invalid/x.png)", "![[Other]]", "```dataviewjs\n1\n```", "<% tp %>"],
        *[
            "`= this.file`",
            "`$= dv`",
            "<!-- x -->",
            "[ref]: somewhere",
            "C:\\Atlas\\_inbox",
            "\\`<img>\\`",
        ],
    ],
)
def test_what_a_viewer_would_hide_load_or_run_is_fenced(entry):
    assert f"verbatim\n{entry}\n``" in write([entry])


@pytest.mark.parametrize(
    "entry",
    [
        "## Entry points\n- main",
        "use `<tag>` or `%%`",
        "a < b",
        "```sh\nls <x>\n```",
        "[[Link]] #t",
    ],
)
def test_ordinary_markdown_is_plain(entry):
    assert write([entry]).endswith(f"## Entry 1\n{entry}\n\n")


@pytest.mark.parametrize(
    "start",
    [
        *[
            "## entry 5",
            "### Entry 5",
            "##Entry 5",
            "## Entry N",
            "## Entry",
            "# ENTRY 1",
            "## Entry5",
        ],
        *["## Entry #4", "## Entry 2b", "## Entry 3: Coffee", "## Entry - Tea", "## Entry 2 ##"],
        *["## **Entry 2**", "##\u00a0Entry 2", "---", "***", "_ _ _", "§", "---\n\n## Entry 9"],
    ],
)
def test_ways_to_start_an_entry(start):
    assert read(f"## Entry 1\none\n\n{start}\ntwo\n").entries == ["one", "two"]


@pytest.mark.parametrize("line", ["## Entry points", "## Entry-level jobs", "## Entryway", "--"])
def test_lines_that_are_text(line):
    assert read(f"## Entry 1\none\n{line}\n").entries == [f"one\n{line}"]


@pytest.mark.parametrize(
    ("typed", "text"),
    [
        ("a %%long%% b", "a b"),
        ("a %%long%%.", "a."),
        ("%%long%% a", "a"),
        ("a\n%%\nlong\n---\n%%\nb", "a\nb"),
        ("a ^a1b2c3", "a"),
        ("- a\n\n^a1b2c3", "- a"),
        ("a ^tea", "a"),
        ("stop with ^C", "stop with ^C"),
        ("10 ^-3", "10 ^-3"),
        ("a %%c%% ^a1b2c3", "a"),
    ],
)
def test_asides_are_not_part_of_the_entry(typed, text):
    assert read(f"## Entry\n{typed}\n").entries == [text]


def test_what_looks_like_a_short_block_id_is_text_where_hermes_has_it():
    assert read("## Entry\ngit log ^main\n", ["git log ^main"]).entries == ["git log ^main"]


def test_blank_space_takes_the_known_text():
    known = ["a  \n\nb", "a\nb "[:-1] + "\n\nc", "a\nb\nc"]
    note = read("## Entry\na\nb  \n## Entry\na\nb\nc\n## Entry\na\nb\nc\n", known)
    assert sorted(note.entries) == sorted(known)


def test_entries_that_differ_only_in_how_accents_are_stored_stay_two():
    entries = ["caf\u00e9", "cafe\u0301"]
    assert read("## Entry\ncaf\u00e9\n---\ncaf\u00e9\n", entries).entries == entries


def test_a_loose_comment_at_the_top_does_not_close_a_second_frontmatter():
    note = read("---\nStatus: reviewed\n\n## Entry 1\none %%why%%\n## Entry 2\ntwo")
    assert read_note(write(["two"], note), known=None).entries == ["two"]
