"""Notes as owners and their editors leave them: what is forgiven, kept, or damage."""

import random

import pytest
from support.inputs import SAVED_AS, random_memory
from support.world import FOUR, snapshot


def test_any_entries_go_to_the_vault_and_back(world):
    rng = random.Random(3)
    for round_ in range(25):
        world.memory_file().write_bytes(random_memory(rng))
        before = world.memory()
        assert world.run("sync", code=None).returncode in (0, 3)
        world.append(f"Added in round {round_}")
        world.run("import", "--trust")
        assert world.memory() == [*before, f"Added in round {round_}"]


@pytest.mark.parametrize("form", SAVED_AS)
def test_how_an_editor_saves_is_no_edit(synced, form):
    synced.note().write_bytes(SAVED_AS[form](synced.text()))
    synced.forget("chess")
    assert "Nothing to import" in synced.run("import").stdout
    assert synced.memory() == synced.entries() == FOUR[:3]


@pytest.mark.parametrize("saved", ["Likes\u00a0caf\u00e9s", "Likes cafe\u0301s"])
def test_no_break_spaces_and_decomposed_accents_are_no_edit(synced, saved):
    synced.learn("Likes caf\u00e9s")
    synced.run("sync")
    synced.edit("Likes caf\u00e9s", saved)
    assert synced.waiting() == 0


def test_the_owners_own_text_stays_and_never_reaches_the_agent(synced):
    synced.edit("type: user\n", "type: user\ntags:\n  - mine\n")
    synced.edit("## Entry 1\n", "Read me first\n\n## Entry 1: Style\n")
    synced.edit("Lives in Surabaya", "Lives in Surabaya ^a1b2c3\n%%since 2019%%")
    synced.edit("Plays chess", "Plays %%rated\n1500%% chess")
    synced.revise("Surabaya", "Lives in Bandung")
    synced.forget("chess")
    assert '"Read me first" stays in the note' in synced.run("import").stdout
    synced.learn("Owns a cat")
    synced.run("sync")
    assert synced.memory() == [FOUR[0], "Lives in Bandung", FOUR[2], "Owns a cat"]
    for kept in ("tags:\n  - mine", "Read me first", "## Entry 1: Style", "%%rated\n1500%%"):
        assert synced.text().count(kept) == 1
    assert "Lives in Bandung ^a1b2c3\n%%since 2019%%" in synced.text()
    assert "## Entry 5\nOwns a cat" in synced.text()


def test_a_title_without_a_body_is_pointed_out_and_kept(synced):
    synced.note().write_text(synced.text() + "\n## Entry 5 Swims\n## Entry 6: Likes jazz\n")
    synced.learn("Owns a cat")
    assert '"Likes jazz" stays in the note' in synced.run("import").stdout
    assert "Likes jazz" in synced.text() and "Likes jazz" not in synced.memory()


DAMAGE = {
    "USER.md:15: holds a conflict marker": lambda t: t.replace("Lives", "<<<<<<< HEAD\nLives"),
    "USER.md:3: holds a conflict marker": lambda t: t.replace("type", "<<<<<<< HEAD\ntype"),
    "USER.md:1: the properties are not closed": lambda t: t.replace(
        "---\n\n## Entry 1", "## Entry"
    ),
    "USER.md:2: the properties are doubled": lambda t: t[3:],
    "USER.md:28: the properties are doubled": lambda t: t + t,
    "USER.md:8: the properties are doubled": lambda t: t.replace("## Entry 1", "---\na: b\n---\n#"),
    "USER.md:15: a code fence is still open at the Entry": lambda t: t.replace("Liv", "```\nLiv"),
    "USER.md:27: a code fence is still open at the end": lambda t: t + "~~~\n",
    "USER.md:15: a %% comment is still open at the Entry": lambda t: t.replace("Liv", "%%Liv"),
    "USER.md:27: a %% comment is still open at the end": lambda t: t + "%% oops\n",
    "USER.md:1: has neither properties nor an Entry heading": lambda t: "Shopping list\n",
    "USER.md:15: holds bytes that are not UTF-8": lambda t: t.replace("Liv", "é").encode("latin-1"),
    "USER.md:1: is not UTF-8 text": lambda t: t.encode("utf-16-le"),
    "USER.md: is locked by git-crypt": lambda t: b"\0GITCRYPT\0abc",
    "USER.md: is larger than 4 MiB": lambda t: t + "x" * 2**22,
}


def assert_stops_only_that_note(world, message):
    world.learn("Owns a cat")
    world.learn("Uses Debian", store="MEMORY")
    committed, memory = world.git("show", "HEAD:_hermes/USER.md"), world.memory_file().read_bytes()
    for command in ("sync", "import"):
        assert message in world.run(command, code=1).stderr
    assert world.git("show", "HEAD:_hermes/USER.md") == committed
    assert "Uses Debian" in world.git("show", "HEAD:_hermes/MEMORY.md")
    assert world.memory_file().read_bytes() == memory
    assert [path.read_bytes() for path in world.home.glob("memories/USER.md.bak.*")] == [memory]


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_stops_that_note_alone(synced, message):
    damaged = DAMAGE[message](synced.text())
    damaged = damaged if isinstance(damaged, bytes) else damaged.encode()
    synced.note().write_bytes(damaged)
    assert_stops_only_that_note(synced, message)
    assert synced.note().read_bytes() == damaged


def test_a_symlink_is_not_followed(synced):
    (synced.root / "elsewhere").mkdir()
    synced.note().symlink_to(synced.note().rename(synced.root / "elsewhere/USER.md"))
    before = snapshot(synced.root / "elsewhere")
    assert_stops_only_that_note(synced, "is a symlink")
    assert snapshot(synced.root / "elsewhere") == before


def test_an_evicted_note_is_not_a_deleted_one(synced):
    synced.note().rename(synced.folder / ".USER.md.icloud")
    assert_stops_only_that_note(synced, "was evicted")
    assert not synced.note().exists()
