"""What Obsidian's plugins and file carriers do to notes. They are imitated here."""

import re

import pytest
from support.world import FOUR

JOB = ("sync", "--two-way", "--quiet")


@pytest.mark.parametrize(
    ("entry", "rewritten", "properties"),
    [
        ("照片在/data/相册2026里", "照片在/data/相册 2026 里", ""),
        ("Pages go to #ops at night", "Pages go to at night", "tags: [ops]\n"),
        ("Pages go to #ops", "Pages go to ops", "tags:\n  - ai\n  - ops\n"),
        ('Says "wait..." a lot', "Says “wait…” a lot", ""),
    ],
)
def test_a_linters_rewrite_is_undone_once_and_can_then_be_made(
    synced, entry, rewritten, properties
):
    synced.learn(entry)
    synced.run("sync")
    synced.edit(entry, rewritten)
    synced.edit("type: user\n", f"type: user\n{properties}")
    assert "a formatter rewrote entries" in synced.run(*JOB).stdout
    synced.learn("Owns a cat")
    assert synced.run(*JOB).stdout == "" and f"```verbatim\n{entry}\n```" in synced.text()
    assert synced.memory() == [*FOUR, entry, "Owns a cat"]
    synced.edit(entry, rewritten)
    synced.run(*JOB)
    assert synced.memory() == [*FOUR, rewritten, "Owns a cat"]


@pytest.mark.parametrize(
    ("entry", "edited"),
    [
        *[("The data base", "The database"), ("Is -5 out", "Is 5 out"), ("Knows C#", "Knows C")],
        *[("3. May is off", "4. May is off"), ("Be brief", "Be **brief**"), ("> 5 kg", "5 kg")],
        *[("Pages go to #ops", "Pages go to"), ("likes Go", "Likes Go"), ("Eat, Jo", "Eat Jo")],
        *[("Born in\n1984. Be brief", "Born in\n1991. Be brief"), ("Has 2. Cats", "Has 1. Cats")],
        *[("Runs a_b", "Runs ab"), ("Runs a_b", "Runs a b"), ("25. Mai", "2. Mai")],
    ],
)
def test_a_small_edit_is_still_an_edit(synced, entry, edited):
    synced.learn(entry)
    synced.run("sync")
    synced.edit(entry, edited)
    assert synced.run(*JOB).stdout == "" and synced.memory() == [*FOUR, edited]


def test_an_edit_that_was_formatted_on_saving_arrives_without_the_formatters_work(synced):
    entry = "Port 8080 serves __init__.py, *.md and *.txt from D:\\Web to https://a.invalid"
    saved = "Port 9090 serves **init**.py, *.md and*.txt from D:\\\\Web to <https://a.invalid>"
    synced.learn(entry)
    synced.memory_file("SOUL").write_text(entry)
    synced.run("sync")
    for store in ("USER", "SOUL"):
        synced.edit(entry, saved, store)
    assert "If they are yours, edit" in synced.run("import").stdout
    assert synced.memory()[-1] == entry.replace("8080", "9090")
    assert synced.memory_file("SOUL").read_text().strip() == synced.memory()[-1]


@pytest.mark.parametrize(
    "heading", [r"## \1. Entry \1", r"### 1.\1 Entry \1", r"## \1\\. Entry \1"]
)
def test_numbered_headings_are_no_edit(synced, heading):
    synced.note().write_text(re.sub(r"## Entry (\d)", heading, synced.text()))
    assert synced.run(*JOB).stdout == "" and synced.memory() == FOUR


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *[(r"## (Entry \d)", heading) for heading in (r"## IV. \1", r"**\1**", r"## 📌 \1")],
        *[("## Entry 1\n", ""), ("## Entry 2", "## B. Entry 2: Home"), ("(## Entry 4)\n", r"\1 ")],
    ],
)
def test_an_entry_whose_text_is_still_in_the_note_is_not_removed(synced, old, new):
    synced.note().write_text(re.sub(old, new, synced.text()))
    assert "no Entry heading stands above" in synced.run(*JOB, code=1).stderr
    assert synced.memory() == FOUR


@pytest.mark.parametrize("lines", ["－Plays chess\n＋Plays go", "－Plays chess", "－Go\n＋Bridge"])
def test_the_marks_of_a_sync_plugin_are_damage(synced, lines):
    synced.edit("Plays chess", lines)
    assert "marks of a sync conflict" in synced.run("import", code=1).stderr
    assert synced.memory() == FOUR


def test_wide_signs_may_be_text(synced):
    synced.learn("－5 outside\n＋20 inside")
    synced.run("sync")
    synced.append("＋81 is Japan")
    synced.run("import")
    assert synced.memory() == [*FOUR, "－5 outside\n＋20 inside", "＋81 is Japan"]


@pytest.mark.parametrize(
    "name",
    [
        *["USER-DESKTOP-AB12CD.md", "USER-Jos-MacBook.md", "USER_conflict-20261201.md"],
        *["overview.sync-conflict-20261201-101010-ABCDEFG.md", "skills-index (1).md"],
    ],
)
def test_a_carriers_conflict_copy_is_reported(synced, name):
    (synced.folder / name).write_text(synced.text())
    (synced.folder / "USER-ideas.md").write_text("Mine")
    assert synced.json("status")["conflict_copies"] == [name]
    assert f"{name}: a conflict copy" in synced.run(*JOB).stdout


def test_a_carriers_temporary_file_is_ignored(synced):
    head = synced.head()
    for name in (".syncthing.USER.md.tmp", "~syncthing~USER.md.tmp", "../.Diary.md.swp"):
        (synced.folder / name).write_text(synced.text())
    assert synced.run(*JOB, "--whole-vault").stdout == "" and synced.head() == head


def test_a_short_block_id_stays_in_the_note_and_out_of_the_history(synced):
    synced.edit("black coffee", "black coffee ^tea")
    synced.revise("coffee", "Drinks white coffee")
    synced.run(*JOB)
    assert "white coffee ^tea" in synced.text() and "^" not in "".join(synced.memory())
    assert "^" not in synced.run("log").stdout
