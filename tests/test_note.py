"""The note format: what is forgiven, what is kept and what is damage."""

import random

import pytest
from world import FOUR, snapshot

import hermes_memory_sync as engine

HEAD = "---\nsource: hermes-agent\n---\n\n"
PIECES = [
    *["---", "***", "___", "§", "## Entry 2", "### entry", "```", "````", "~~~", "```verbatim"],
    *["%%", "`", "``", " ^abc123", "^abcdef", "<b>", "![x](y)", "<<<<<<< a", ">>>>>>> b", "\\"],
    *["revision: r0123456789", "source: hermes-agent", engine.EMPTY_HINT, "tea", "茶", "👩‍🍳"],
    *["\n"] * 12,
    *[
        "\n\n",
        " ",
        "  ",
        "\t",
        "\x0b",
        "\x0c",
        "\x1c",
        "\x85",
        "\u2028",
        "\u00a0",
        "\x00",
        "\ufeff",
    ],
]


def read(body, known=()):
    return engine.parse_note("USER", HEAD + body, "USER.md", engine.Known(known))


def write(entries, note=None):
    return engine.render_note("USER", note or engine.Note([], []), entries, "r0", (), "").decode()


def random_memory(rng):
    texts = ("".join(rng.choices(PIECES, k=rng.randrange(1, 9))) for _ in range(rng.randrange(6)))
    return "\n§\n".join(["first", *texts, "last"]).encode()


def test_any_entries_that_hermes_can_hold_read_back_identical(world):
    rng = random.Random(2)
    for _ in range(2000):
        data = random_memory(rng)
        world.memory_file().write_bytes(data)
        entries = engine.parse_memory("USER", data, "")
        assert entries == world.memory()
        for known in (engine.Known(entries), None):
            assert engine.parse_note("USER", write(entries), "", known).entries == entries


def test_any_entries_go_to_the_vault_and_back(world):
    rng = random.Random(3)
    for round_ in range(25):
        world.memory_file().write_bytes(random_memory(rng))
        before = world.memory()
        assert engine.main(["sync"]) in (0, 3)
        world.append(f"Added in round {round_}")
        assert engine.main(["import"]) == 0
        assert world.memory() == [*before, f"Added in round {round_}"]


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
        assert engine.parse_note("USER", text, "", engine.Known(entries)).entries == entries
        assert all(a in text for block in note.blocks for a in block.asides if a[0] == "%")
    assert accepted > 500


@pytest.mark.parametrize(
    "entry",
    [
        *[
            "a\n---\nb",
            "## Entry 2",
            "tagged ^abc123",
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
    assert write([entry]).endswith(f"## Entry 1\n{entry}\n")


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
        ("a ^short", "a ^short"),
        ("a %%c%% ^a1b2c3", "a"),
    ],
)
def test_asides_are_not_part_of_the_entry(typed, text):
    assert read(f"## Entry\n{typed}\n").entries == [text]


def test_blank_space_takes_the_known_text():
    known = ["a  \n\nb", "a\nb "[:-1] + "\n\nc", "a\nb\nc"]
    note = read("## Entry\na\nb  \n## Entry\na\nb\nc\n## Entry\na\nb\nc\n", known)
    assert sorted(note.entries) == sorted(known)


SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "trailing spaces": lambda text: text.replace("\n", "  \n").encode(),
    "blank lines": lambda text: text.replace("\n", "\n\n").encode(),
    "no final newline": lambda text: text.rstrip().encode(),
    "requoted": lambda text: (
        text.replace("revision: ", "'revision': \"")
        .replace("\n---\n\n## Entry 1", '"\ntags:\n  - ai\n---\n## Entry 1')
        .encode()
    ),
}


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


def test_entries_that_differ_only_in_how_accents_are_stored_stay_two():
    entries = ["caf\u00e9", "cafe\u0301"]
    assert read("## Entry\ncaf\u00e9\n---\ncaf\u00e9\n", entries).entries == entries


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
    assert "## Entry 4\nOwns a cat" in synced.text()


def test_a_loose_comment_at_the_top_does_not_close_a_second_frontmatter():
    note = read("---\nStatus: reviewed\n\n## Entry 1\none %%why%%\n## Entry 2\ntwo")
    assert engine.parse_note("USER", write(["two"], note), "", None).entries == ["two"]


def test_a_title_without_a_body_is_pointed_out_and_kept(synced):
    synced.note().write_text(synced.text() + "\n## Entry 5 Swims\n## Entry 6: Likes jazz\n")
    synced.learn("Owns a cat")
    assert '"Likes jazz" stays in the note' in synced.run("import").stdout
    assert "Likes jazz" in synced.text() and "Likes jazz" not in synced.memory()


DAMAGE = {
    "USER.md:15: holds a conflict marker": lambda t: t.replace("Lives", "<<<<<<< HEAD\nLives"),
    "USER.md:3: holds a conflict marker": lambda t: t.replace("type", "<<<<<<< HEAD\ntype"),
    "USER.md:1: the frontmatter is not closed": lambda t: t.replace(
        "---\n\n## Entry 1", "## Entry"
    ),
    "USER.md:2: the frontmatter is doubled": lambda t: t[3:],
    "USER.md:27: the frontmatter is doubled": lambda t: t + t,
    "USER.md:8: the frontmatter is doubled": lambda t: t.replace("## Entry 1", "---\na: b\n---\n#"),
    "USER.md:15: a code fence is still open at the Entry": lambda t: t.replace("Liv", "```\nLiv"),
    "USER.md:26: a code fence is still open at the end": lambda t: t + "~~~\n",
    "USER.md:15: a %% comment is still open at the Entry": lambda t: t.replace("Liv", "%%Liv"),
    "USER.md:26: a %% comment is still open at the end": lambda t: t + "%% oops\n",
    "USER.md:1: has neither frontmatter nor Entry heading": lambda t: "Shopping list\n",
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
