"""hermes-memory-archive.py."""

import re

import pytest
from support.inputs import SAVED_AS
from support.world import FOUR, snapshot

import hermes_memory_sync as engine

FOREIGN = [
    "Proyek kebun di Surabaya selesai",
    "Le café de Zoë ferme à midi",
    "旧项目的服务器在上海",
]


def texts(world, *arguments, **options):
    return [entry["text"] for entry in world.found(*arguments, **options)]


def archived(world, piece="chess"):
    world.archive("archive", "USER", piece)
    [entry] = world.found("search", piece)
    return entry["id"], world.root / entry["file"]


def test_a_full_memory_learns_again(world):
    world.set_limits(MEMORY=8000)
    entries = [*FOREIGN, *(" ".join(f"w{n}x{k}" for k in range(5 + n)) for n in range(42))]
    world.learn(*entries, store="MEMORY")
    world.fill(7972, "MEMORY")
    fact = "A new fact that needs more than 28 characters"
    assert not world.agent("add", fact, store="MEMORY")["success"]
    other = world.but(vault="Work")
    other.run("sync")
    before = snapshot(world.root)
    advice = world.found("suggest")
    assert snapshot(world.root) == before
    world.archive("archive", "MEMORY", *(entry["id"] for entry in advice))
    assert 6000 < world.used("MEMORY") <= 6400
    world.learn(fact, store="MEMORY")
    world.archive("archive", "memory", "cafe", "上海", "--reason", 'done: "all"')
    for query, entry in zip(["KEBUN selesai", "zoe CAFÉ", "项目服务器"], FOREIGN):
        assert texts(world, "search", "MEMORY", query) == [entry]
    [entry] = world.found("search", "服务器")
    assert entry["reason"] == 'done: "all"'
    world.archive("promote", "MEMORY", entry["id"])
    memory = world.memory("MEMORY")
    assert memory[-1] == FOREIGN[2] and FOREIGN[2] not in texts(world, "list")
    for vault in (other, world, other):
        vault.run("sync", "--two-way")
        assert vault.entries("MEMORY") == world.memory("MEMORY") == memory


def test_search_puts_the_best_match_first(world):
    entries = ["projection of old costs", "the old shed project", "an old project", "unrelated"]
    world.learn(*entries)
    world.archive("archive", "USER", *entries)
    assert texts(world, "search", "old project") == entries[2::-1]


def test_the_file_is_legal_everywhere_and_its_own_commit(synced):
    synced.edit("Surabaya", "Bandung")
    synced.learn("Owns a cat")
    key, path = archived(synced)
    assert re.fullmatch(rf"\d{{8}}T\d{{6}}-USER-{key}\.md", path.name)
    assert synced.subjects()[:3] == ["Archive: USER -1", "Agent: USER +1", "Vault: USER ~1"]
    assert synced.waiting() == 1 and "Plays chess" not in synced.entries()
    synced.assert_idle()


def test_any_entry_comes_back_identical(world):
    entry = "Layout:  \n\n---\n\n## Entry 2\n```\n%% ^abc123"
    world.learn(entry)
    world.archive("promote", "USER", archived(world, "Layout")[0])
    assert world.memory() == [entry]


@pytest.mark.parametrize("form", [form for form in SAVED_AS if form != "requoted"])
def test_promote_takes_the_owners_edit_however_it_was_saved(synced, form):
    key, path = archived(synced)
    path.rename(path := path.with_name("Games.md"))
    path.write_bytes(SAVED_AS[form](path.read_text().replace("chess", "go %%was chess%%")))
    synced.archive("promote", "USER", key.upper())
    assert synced.memory()[-1] == "Plays go" and not path.exists()
    assert synced.subjects()[0] == "Archive: USER +1"


def test_promote_is_screened_and_must_fit(synced):
    key, path = archived(synced)
    synced.set_limits(USER=synced.used() + len("\n§\nPlays chess") - 2)
    assert "Free 2 characters" in synced.archive("promote", "USER", key, code=3).stdout
    synced.set_limits(USER=1000)
    path.write_text(path.read_text().replace("chess", "\u200bchess"))
    assert "U+200B" in synced.archive("promote", "USER", key, code=3).stdout
    assert synced.memory() == FOUR[:3] and path.exists()
    synced.archive("promote", "USER", key, "--trust")
    assert synced.memory()[-1] == "Plays \u200bchess"


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["archive", "USER", "chess", "tennis"], "no entry matches"),
        (
            ["archive", "USER", "in"],
            r"(?s)2 entries match.*[0-9a-f]{8}  Lives.*[0-9a-f]{8}  Drinks",
        ),
        (["archive", "USER", "tennis"], "(?s)no entry matches.*Plays chess"),
        (["promote", "USER", "0000aaaa"], "no readable USER entry with the id"),
        (
            ["archive", "USER", "chess", "--pipe", "echo down >&2; false"],
            "down.*nothing was archived",
        ),
    ],
)
def test_a_mistake_changes_nothing_and_says_why(synced, arguments, why):
    before = snapshot(synced.root / ".hermes/memories", synced.folder), synced.head()
    assert re.search(why, synced.archive(*arguments, code=1).stderr)
    assert (snapshot(synced.root / ".hermes/memories", synced.folder), synced.head()) == before


def test_pipe_gets_the_entry(synced):
    synced.archive("archive", "USER", "chess", "--pipe", 'cat > "$HERMES_ARCHIVE_STORE.txt"')
    assert (synced.root / "USER.txt").read_text() == "Plays chess" and synced.memory() == FOUR[:3]


def test_a_damaged_file_is_named_and_skipped(synced):
    _, path = archived(synced)
    archived(synced, "coffee")
    path.write_bytes(b"\xff")
    assert path.name in synced.archive("list", code=3).stdout
    assert texts(synced, "list", code=3) == ["Drinks black coffee"]


def test_what_the_owner_wrote_in_an_archive_file_goes_into_the_note(synced):
    synced.edit("Lives in Surabaya", "Lives in Surabaya %%check this%%")
    key, path = archived(synced)
    typed = (
        "Left in May `%%%`\n\n## Entry: Games\nPlays chess %%check this%% ^a1b2c3\n---\n%%loose%%"
    )
    data = path.read_text().replace("## Entry\nPlays chess", typed)
    for _ in range(2):  # The second time is as after a kill, which left the file behind.
        path.write_text(data)
        synced.archive("promote", "USER", key)
        assert synced.memory() == synced.entries() == FOUR and not path.exists()
        assert "## Entry 4: Games\nPlays chess %%check this%% ^a1b2c3" in synced.text()
        counts = [synced.text().count(text) for text in ("check this", "%%loose%%", "Left in May")]
        assert counts == [2, 1, 1]
    synced.assert_idle()


def test_the_pipe_command_is_told_the_profile(world):
    work = world.but(profile="work")
    work.learn("Plays chess")
    command = 'echo "$HERMES_ARCHIVE_PROFILE $HERMES_HOME" > told'
    work.archive("archive", "USER", "chess", "--pipe", command, env={"HERMES_HOME": world.home})
    assert (world.root / "told").read_text() == f"work {work.home}\n"


def test_an_unfenced_entry_that_ends_like_a_block_id_comes_back_whole(synced):
    entry = "Runs git log ^main"
    (synced.folder / "archive").mkdir()
    name = f"20260101T000000-USER-{engine.entry_id(entry)}.md"
    (synced.folder / "archive" / name).write_text(f"## Entry\n{entry}\n")
    synced.archive("promote", "USER", engine.entry_id(entry))
    assert synced.memory()[-1] == entry
