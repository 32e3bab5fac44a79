"""`log`, `restore` and the undo line."""

import time
from datetime import datetime

import pytest
from support.programs import (
    printed_command,
    shell,
)
from support.world import FOUR, snapshot

import hermes_memory_sync as engine


def events(world, *arguments):
    found = world.json("log", *arguments)["events"]
    return [(e["source"], e["change"], *e["old"], *e["new"]) for e in found]


def test_a_removed_entry_is_found_and_restored_alone(synced):
    synced.revise("chess", "Plays chess on Fridays")
    for step in (lambda: None, lambda: synced.forget("chess"), lambda: synced.learn("Owns a cat")):
        step()
        synced.run("sync")
    synced.edit("Surabaya", "Bandung")
    assert events(synced, "--removed") == [("agent", "removed", "Plays chess on Fridays")]
    before = snapshot(synced.root)
    assert "would restore +1" in synced.run("restore", "user", "--entry=chess", "--dry-run").stdout
    assert snapshot(synced.root) == before
    synced.run("restore", "user", "--entry", "CHESS")
    assert synced.memory() == [*FOUR[:3], "Owns a cat", "Plays chess on Fridays"]
    assert synced.waiting() == 1 and "Lives in Bandung" in synced.entries()
    assert synced.subjects()[:2] == ["Restore: USER +1", "Vault: USER ~1"]


def test_an_entry_removed_only_in_the_note_is_put_back_there(synced):
    synced.edit("Plays chess", "")
    synced.run("sync")
    synced.run("restore", "USER", "--entry", "chess")
    assert synced.entries() == synced.memory() == FOUR


def test_an_entry_that_both_sides_removed_since_the_last_sync_is_restored(synced):
    synced.edit("Plays chess", "")
    synced.forget("chess")
    synced.run("restore", "USER", "--entry", "chess")
    assert synced.entries() == synced.memory() == FOUR


def test_log_says_who_and_filters(synced):
    synced.edit("Surabaya", "Béziers")
    synced.run("import")
    synced.learn("Owns a cat")
    synced.run("export")
    synced.git("commit", "-am", "vault backup")
    synced.edit("Plays chess", "")
    synced.git("commit", "-am", "vault backup")
    assert events(synced, "USER", "-n", "3")[::2] == [
        ("vault", "removed", "Plays chess"),
        ("vault", "edited", "Lives in Surabaya", "Lives in Béziers"),
    ]
    assert len(events(synced, "beziers")) == 1 and len(events(synced, "memory")) == 2
    assert events(synced, "--since", "2099-01-01") == []
    assert events(synced, "--since", "yesterday") == events(synced)


def test_another_tools_commit_of_our_export_is_the_agents(synced):
    synced.edit("last_synced: 2", "last_synced: 1")
    synced.git("commit", "-am", "a long time ago")
    synced.learn("Owns a cat")
    synced.run("export")
    synced.git("commit", "-am", "vault backup")
    assert events(synced)[0] == ("agent", "added", "Owns a cat")


def test_log_looks_past_damaged_and_deleted_versions(synced):
    before, text = events(synced), synced.text()
    for step in (lambda: synced.edit("Lives", "<<<<<<< x\nLives"), synced.note().unlink):
        step()
        synced.git("commit", "-am", "vault backup")
    synced.note().write_text(text.replace("Plays chess", ""))
    synced.run("sync")
    assert events(synced) == [("vault", "removed", "Plays chess"), *before]


def test_restore_from_a_commit_a_date_and_a_backup(world):
    world.learn(*FOUR)
    world.run("sync", env={"GIT_COMMITTER_DATE": "2020-03-01T12:00:00"})
    backup = world.home / "memories/USER.md.bak.1700000000"
    backup.write_bytes(world.memory_file().read_bytes())
    for version in (world.head()[:7], "2020-03-01", "3 days ago", backup.name, backup):
        world.forget("chess")
        world.learn("Owns a cat")
        world.run("restore", "USER", "--from", version)
        assert world.memory() == world.entries() == FOUR
    world.forget("chess", "coffee")
    world.run("restore", "USER", "--from", "2020-03-01", "--entry", "coffee")
    assert world.memory() == FOUR[:3]
    assert "not of MEMORY" in world.run("restore", "MEMORY", "--from", backup, code=1).stderr


@pytest.mark.parametrize("merger", ["server", "laptop"])
def test_a_date_means_this_homes_version_of_that_day(world, monkeypatch, merger):
    def on_june(day):
        monkeypatch.setenv("GIT_COMMITTER_DATE", f"2020-06-0{day}T12:00:00")

    on_june(1)
    world.learn(*FOUR)
    world.run("sync")
    laptop = world.clone(world.add_remote())
    on_june(2)
    world.learn("Owns a cat")
    world.run("sync", *["--push"] * (merger == "laptop"))
    on_june(3)
    (laptop.vault / "Shopping.md").write_text("Milk")
    laptop.commit_all()
    on_june(5)
    if merger == "laptop":
        laptop.git("pull", "--no-rebase", "--no-edit")
    laptop.git("push")
    world.forget("chess")
    world.run("sync", "--pull")
    assert len(world.git("rev-list", "--merges", "HEAD").split()) == 1
    world.run("restore", "USER", "--from", "2020-06-04")
    assert world.memory() == [*FOUR, "Owns a cat"]


@pytest.mark.parametrize(
    "option",
    ["--from=abc1234", "--from=yesterdya", "--from=1999-01-01", "--from=--all", "--entry=tennis"],
)
def test_a_mistake_changes_nothing(synced, option):
    synced.learn("Owns a cat")
    before = snapshot(synced.root)
    assert option.split("=")[1] in synced.run("restore", "USER", option, code=1).stderr
    assert snapshot(synced.root) == before


def test_restore_trims_and_screens(synced):
    synced.append("Likes\u200b tea", "Owns a cat")
    synced.run("sync")
    synced.note().unlink()
    synced.forget("chess")
    synced.set_limits(USER=80)
    output = synced.run("restore", "USER", "--from", synced.head(), code=3).stdout
    assert "U+200B" in output and "Free 10 characters" in output and synced.memory() == FOUR
    assert synced.entries() == [*FOUR, "Likes\u200b tea", "Owns a cat"]
    synced.set_limits(USER=1000)
    synced.run("restore", "USER", "--entry", "cat")
    assert synced.memory() == [*FOUR, "Owns a cat"]


def test_a_restore_that_meets_a_waiting_edit_is_a_conflict(synced):
    first = synced.head()
    synced.revise("Surabaya", "Lives in Jakarta")
    synced.run("sync")
    synced.edit("Jakarta", "Bandung")
    synced.run("restore", "USER", "--from", first)
    assert "conflict" in synced.run("sync", "--two-way", code=3).stdout
    assert synced.memory() == FOUR


@pytest.mark.parametrize("command", ["import", "restore", "archive", "promote"])
def test_the_undo_line_brings_hermes_back(world, command):
    work = world.but(profile="work", vault="It's $odd", home="other")
    work.memory_file().write_text("\n§\n".join([*FOUR, "Signs off with 👩‍🍳"]))
    work.archive("archive", "USER", "chess")
    work.retype([FOUR[1], FOUR[0], "Drinks tea", "Owns a cat"])
    before = work.memory_file().read_bytes()
    if command in ("import", "restore"):
        done = work.run(command, "USER", *["--entry", "chess"] * (command == "restore"))
    else:
        key = work.archive("list").stdout.split()[0]
        done = work.archive(command, "USER", key if command == "promote" else "Signs")
    assert work.memory_file().read_bytes() != before
    shell("sh", "-c", printed_command(done.stdout, "To undo"), cwd="/")
    assert work.memory_file().read_bytes() == before


@pytest.mark.parametrize("store", ["USER", "SOUL"])
@pytest.mark.parametrize(
    "name",
    [
        *[".hermes/memories/{}.md.lock", ".hermes/config.yaml", ".hermes/.env", "empty.txt"],
        *[".hermes/memories/{}.md.tmp", "Documents/Obsidian Vault/_hermes/overview.md"],
    ],
)
def test_a_file_that_is_no_backup_is_refused(synced, store, name):
    synced.set_limits()
    (synced.home / ".env").write_text("API_KEY=hush")
    (path := synced.root / name.format(store)).touch()
    before = snapshot(synced.root)
    assert "is not a backup" in synced.run("restore", store, "--from", path, code=1).stderr
    assert snapshot(synced.root) == before


@pytest.mark.parametrize(
    ("name", "entries"), [("USER.md.old", ["one"]), ("saved", ["one", "two"]), ("USER.md", [])]
)
def test_a_copy_made_by_hand_is_a_backup(synced, name, entries):
    (synced.root / name).write_text("\n§\n".join(entries))
    synced.run("restore", "USER", "--from", synced.root / name)
    assert synced.memory() == entries


def sync_at(world, date, entry):
    world.learn(entry)
    world.run("sync", env={"GIT_COMMITTER_DATE": f"{date}T12:00:00"})


@pytest.mark.parametrize("wrong_year", [2009, 2099])
def test_one_sync_with_a_wrong_clock_hides_no_commit(world, wrong_year):
    dates = ["2024-01-10", "2024-02-10", f"{wrong_year}-01-01", "2024-04-10", "2024-05-10"]
    for date, entry in zip(dates, "abcde"):
        sync_at(world, date, entry)
    assert [event[2] for event in events(world, "--since", "2024-02")] == [*"edcb"]
    assert [event[2] for event in events(world, "--until", "2024-02")] == [*"ba"]
    assert [event[2] for event in events(world, "--since", "2024-05-01")] == ["e"]
    world.run("restore", "USER", "--from", "2024-01-31")
    assert world.memory() == ["a"]


@pytest.mark.parametrize(
    ("text", "first", "last"),
    [
        ("last week", "2025-12-29", "2026-01-04"),
        ("This Week", "2026-01-05", "2026-01-11"),
        ("this month", "2026-01-01", "2026-01-31"),
        ("last month", "2025-12-01", "2025-12-31"),
        ("last year", "2025-01-01", "2025-12-31"),
        ("2024-02", "2024-02-01", "2024-02-29"),
        ("3 days ago", "2026-01-04", "2026-01-04"),
    ],
)
def test_what_a_date_covers(monkeypatch, text, first, last):
    monkeypatch.setattr(time, "time", datetime(2026, 1, 7, 15).timestamp)
    period = [str(datetime.fromtimestamp(moment)) for moment in engine.Period.parse(text)]
    assert period == [f"{first} 00:00:00", f"{last} 23:59:59"]


def test_text_after_two_dashes_is_no_option(synced):
    synced.learn("Runs bash -x")
    synced.run("sync")
    assert "+ Runs bash -x" in synced.run("log", "USER", "--", "-x").stdout
    synced.archive("archive", "--", "USER", "-x")
    assert synced.memory() == FOUR


@pytest.mark.parametrize("store", ["USER", "SOUL"])
@pytest.mark.parametrize("page", ["shared.md", "archive-index.md", "skills-index.md"])
def test_no_generated_page_is_taken_for_a_backup(synced, store, page):
    synced.archive("archive", "MEMORY", "blog")
    synced.run("sync", "--share")
    refused = synced.run("restore", store, "--from", synced.folder / page, code=1)
    assert f"is not a backup of {store}" in refused.stderr and synced.memory() == FOUR
