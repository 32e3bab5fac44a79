"""`undo` reverses one change, and no other."""

import re

import pytest
from support.machines import memories, settle
from support.programs import needs
from support.world import FOUR, snapshot

import hermes_memory_sync as engine

CAT, BANDUNG = "Owns a cat", "Lives in Bandung"
SECRET = "The wifi password is hunter2000"


def id_in(done):
    """Return the id in the line with which a command ends."""
    return re.search(r"To undo: .* undo (\w+).*\n\Z", done.stdout)[1]


def event(world, text, number=0):
    return world.json("log", text)["events"][number]["id"]


def refused(world, key, code=3):
    """Run an undo that must change nothing, and return what it says."""
    before = snapshot(world.root)
    done = world.run("undo", key, code=code)
    assert snapshot(world.root) == before
    return done.stdout + done.stderr


def test_an_import_is_taken_back_and_a_later_fact_stays(synced):
    synced.retype([BANDUNG, FOUR[0], FOUR[3], "Runs at dawn"])
    key = id_in(synced.run("import"))
    synced.learn(CAT)
    before = snapshot(synced.root)
    assert "USER: would undo: +1 ~1 -1" in synced.run("undo", key, "--dry-run").stdout
    assert snapshot(synced.root) == before
    assert "(/new)" in synced.run("undo", key.upper()).stdout
    assert synced.memory() == synced.entries() == [*FOUR, CAT]
    assert synced.subjects()[:2] == ["Undo: USER +1 ~1 -1", "Agent: USER +1"]
    assert "by undo" in synced.overview()
    synced.assert_idle()
    assert synced.run("undo", key).stdout == f"Nothing of {key} is left to undo.\n"


def test_archive_and_promote_are_taken_back_with_their_files_and_so_is_an_undo(synced):
    key = id_in(synced.archive("archive", "USER", "coffee", "--reason", "old"))
    files = snapshot(synced.folder / "archive")
    key = id_in(synced.run("undo", key))
    assert (synced.memory(), synced.archived()) == (FOUR, [])
    synced.run("undo", key)
    assert FOUR[2] not in synced.memory() and snapshot(synced.folder / "archive") == files
    key = id_in(synced.archive("promote", "USER", "coffee"))
    synced.learn(CAT)
    assert "back into the archive" in synced.run("undo", key).stdout
    assert synced.memory() == [FOUR[0], FOUR[1], FOUR[3], CAT]
    assert snapshot(synced.folder / "archive") == files
    assert FOUR[2] in (synced.folder / "archive-index.md").read_text()
    synced.assert_idle()


def test_the_events_of_archive_and_promote_move_their_files_too(synced):
    synced.archive("archive", "USER", "coffee", "chess")
    synced.run("undo", event(synced, "coffee"))
    assert (synced.memory(), synced.archived()) == (FOUR[:3], [FOUR[3]])
    synced.archive("promote", "USER", "chess")
    synced.run("undo", event(synced, "chess"))
    assert (synced.memory(), synced.archived()) == (FOUR[:3], [FOUR[3]])
    assert synced.subjects()[:2] == ["Undo: USER -1", "Archive: USER +1"]
    synced.run("undo", event(synced, "chess"))
    assert (synced.memory(), synced.archived()) == (FOUR, [])


def test_one_event_of_a_commit_is_taken_back_alone_and_in_its_place(synced):
    synced.forget("Surabaya")
    synced.revise("coffee", "Drinks coffee with milk")
    synced.learn(CAT)
    synced.run("sync")
    key = event(synced, "Surabaya")
    assert f"- {FOUR[1]}  (id {key})" in synced.run("log").stdout
    synced.run("undo", key)
    assert synced.memory() == [*FOUR[:2], "Drinks coffee with milk", FOUR[3], CAT]
    synced.run("undo", event(synced, "milk"))
    synced.run("undo", event(synced, "cat"))
    assert synced.memory() == synced.entries() == FOUR


def test_an_edit_that_still_waits_is_taken_back_in_the_note_alone(synced):
    for old, new in (("Surabaya", "Bandung"), ("Bandung", "Bogor")):
        synced.edit(old, new)
        synced.run("sync")
    done = synced.run("undo", event(synced, "Bogor"))
    assert "in the note alone" in done.stdout and "(/new)" not in done.stdout
    assert synced.memory() == FOUR and BANDUNG in synced.entries()
    synced.run("undo", id_in(done))
    assert synced.memory() == FOUR and "Lives in Bogor" in synced.entries()


def test_both_stores_of_one_command_are_one_change(synced):
    synced.edit("Surabaya", "Bandung")
    synced.edit("nightly", "weekly", store="MEMORY")
    done = synced.run("sync", "--two-way")
    assert done.stdout.count("To undo") == 1
    synced.revise("weekly", "Backups run weekly, on Sundays", store="MEMORY")
    assert "changed again" in refused(synced, id_in(done))
    synced.revise("weekly", "Backups run weekly", store="MEMORY")
    synced.run("undo", id_in(done))
    assert synced.memory() == FOUR and "Backups run nightly" in synced.memory("MEMORY")


@pytest.mark.parametrize(
    ("later", "said"),
    [
        (lambda w: w.revise("Bandung", "Lives in Bogor"), "changed again"),
        (lambda w: w.forget("Bandung"), "changed again"),
        (lambda w: w.edit("Bandung", "Bogor"), "changed again"),
        (lambda w: w.revise("cat", "Owns a cat called Miso"), "changed again"),
        (lambda w: w.edit(f"\n{CAT}", f" #pin\n{CAT}"), "pinned since"),
        (lambda w: w.memory_file().unlink(), "waits for your decision"),
    ],
)
def test_nothing_is_undone_where_an_entry_has_changed_again(synced, later, said):
    synced.retype([FOUR[0], BANDUNG, *FOUR[2:], CAT])
    key = id_in(synced.run("import"))
    later(synced)
    output = refused(synced, key)
    assert said in output and output.endswith("Nothing was undone.\n")


def test_it_says_exactly_how_much_room_it_needs(synced):
    key = id_in(synced.archive("archive", "USER", "coffee", "chess"))
    synced.fill(1360)
    missing = int(re.search(r"Free (\d+) characters", refused(synced, key))[1])
    synced.set_limits(USER=1375 + missing - 1)
    assert "Free 1 character" in refused(synced, key)
    synced.set_limits(USER=1375 + missing)
    synced.run("undo", key)
    assert set(FOUR) < set(synced.memory()) and synced.archived() == []


def test_an_archive_file_that_was_edited_is_in_the_way(synced):
    key = id_in(synced.archive("archive", "USER", "chess"))
    [file] = (synced.folder / "archive").iterdir()
    file.write_text(file.read_text().replace("chess", "chess and go"))
    assert f"{file.name} has been edited since" in refused(synced, key)


def test_a_promoted_entry_that_was_archived_again_gets_no_second_file(synced):
    synced.archive("archive", "USER", "chess")
    key = id_in(synced.archive("promote", "USER", "chess"))
    synced.archive("archive", "USER", "chess", "--reason", "again")
    assert "Nothing of" in synced.run("undo", key).stdout
    assert synced.archived() == [FOUR[3]]


def test_a_skill_keeps_its_copy_and_undo_says_so(synced):
    move = ["chess", "coffee", "--add", "Has hobbies", "--to-skill", "games"]
    output = synced.run("undo", id_in(synced.archive("archive", "USER", *move))).stdout
    assert "The skill games keeps its copy." in output and synced.memory() == FOUR
    assert FOUR[3] in (synced.home / "skills/games/SKILL.md").read_text()


@pytest.mark.parametrize("by", ["command", "event"])
def test_tags_come_back_with_their_entry(synced, by):
    synced.edit("\nPlays chess", " #pin #local\nPlays chess")
    key = id_in(synced.archive("archive", "USER", "chess", "--force"))
    synced.run("undo", key if by == "command" else event(synced, "chess"))
    assert "#pin #local\nPlays chess" in synced.text()


def test_what_forget_took_never_comes_back(synced):
    key = id_in(synced.archive("archive", "USER", "chess", "coffee"))
    archived = event(synced, "chess")
    synced.archive("forget", "chess", "--yes")
    assert not any(b"chess" in data for data in snapshot(synced.home, synced.folder).values())
    assert "forget has taken" in refused(synced, archived, code=1)
    synced.run("undo", key)
    assert (synced.memory(), synced.archived()) == (FOUR[:3], [])
    synced.archive("forget", "Surabaya", "--yes")
    assert "forget has taken" in refused(synced, event(synced, "Surabaya"), code=1)
    assert not re.search("chess|Surabaya", synced.run("undo").stdout)


def test_a_credential_comes_back_whole_and_shows_in_no_id_or_list(synced):
    synced.learn(SECRET)
    key = id_in(synced.archive("archive", "USER", "wifi"))
    assert "hunter" not in synced.run("undo").stdout
    synced.run("undo", key)
    synced.forget("wifi")
    synced.run("sync")
    synced.run("undo", event(synced, "wifi"))
    assert synced.memory() == [*FOUR, SECRET] and b"hunter" not in synced.git_objects()


def test_text_from_the_history_is_screened(synced):
    synced.append("Likes\u200b tea")
    synced.run("sync")
    synced.retype(FOUR)
    synced.run("sync")
    key = event(synced, "tea")
    assert "U+200B" in refused(synced, key)
    synced.run("undo", key, "--trust")
    assert synced.memory()[-1] == "Likes\u200b tea"


def test_a_line_of_soul_is_taken_back_and_a_later_one_stays(synced):
    soul = synced.memory_file("SOUL")
    soul.write_text("Be brief.\n\nBe kind.\n\nBe exact.\n")
    synced.run("sync")
    synced.edit("brief", "wordy", store="SOUL")
    key = id_in(synced.run("import"))
    soul.write_text("Be loud.\n\nBe kind.\n\nBe exact.\n")
    assert "changed again" in refused(synced, key)
    soul.write_text("Be wordy.\n\nBe kind.\n\nBe honest.\n")
    synced.run("undo", key)
    assert soul.read_text() == "Be brief.\n\nBe kind.\n\nBe honest.\n"


def test_what_came_from_other_machines_is_taken_back_everywhere(trio):
    server, laptop, desk = trio
    laptop.revise("Surabaya", BANDUNG)
    desk.forget("chess")
    laptop.share(), desk.share()
    key = id_in(server.run("sync", "--share"))
    laptop.learn(CAT)
    laptop.share(), server.share()
    server.run("undo", key)
    settle(*trio)
    assert memories(*trio) == [{*FOUR, CAT}] * 3


def test_a_backlog_reaches_git_before_the_undo(synced):
    key = id_in(synced.archive("archive", "USER", "chess"))
    synced.learn_for_backlog(CAT)
    synced.run("undo", key)
    assert synced.memory() == FOUR and CAT in synced.run("log", "--removed").stdout


@needs("git-crypt")
def test_it_reads_an_encrypted_history(world):
    world.encrypt("_hermes/** filter=git-crypt\n")
    world.learn(*FOUR)
    world.archive("archive", "USER", "chess")
    world.archive("promote", "USER", "chess")
    world.run("undo", event(world, "chess"))
    assert world.archived() == [FOUR[3]] and b"chess" not in world.git_objects()


def test_without_an_id_it_lists_each_recent_change_once(synced):
    synced.edit("Surabaya", "Bandung")
    key = id_in(synced.run("import"))
    synced.learn(*(f"Fact number {number}" for number in range(3)))
    synced.run("sync")
    output = synced.run("undo").stdout
    assert re.search(rf"(?m)^{key} .* USER, by import\n  ~ {BANDUNG}$", output)
    assert output.count(BANDUNG) == 1 and event(synced, "number 2") in output
    assert len(re.findall(r"(?m)^\w{6,} ", output)) == 10 and output.endswith("undo ID\n")


@pytest.mark.parametrize("key", ["abcdef", "abcdef01", "../place", "chess"])
def test_an_unknown_id_says_where_to_find_them(synced, key):
    assert re.search("is no id of a change.* undo\n", refused(synced, key, code=1))


def test_an_id_belongs_to_one_profile(synced):
    work = synced.but(profile="work")
    work.learn(*FOUR)
    key = id_in(work.archive("archive", "USER", "chess"))
    assert "in the profile default" in refused(synced, key, code=1)
    work.run("undo", key)
    assert work.memory() == synced.memory() == FOUR


def test_the_history_stands_in_for_lost_records(synced):
    key = id_in(synced.archive("archive", "USER", "chess"))
    (synced.records / f"undo/{key}.json").write_text("{")
    refused(synced, key, code=1)
    synced.run("undo", synced.run("undo").stdout.split()[0])
    assert (synced.memory(), synced.archived()) == (FOUR, [])


def test_only_the_newest_records_are_kept(synced, monkeypatch):
    monkeypatch.setattr(engine, "UNDO_RECORDS_KEPT", 2)
    keys = [id_in(synced.archive("archive", "USER", entry)) for entry in FOUR[:3]]
    assert {path.stem for path in (synced.records / "undo").iterdir()} == set(keys[1:])


def test_an_edit_stays_if_its_old_wording_is_forgotten(synced):
    synced.edit("Surabaya", "Bandung")
    synced.append(CAT)
    key = id_in(synced.run("import"))
    synced.archive("forget", "Surabaya", "--yes")
    synced.run("undo", key)
    assert synced.memory() == synced.entries() == [FOUR[0], BANDUNG, *FOUR[2:]]


def test_a_forgotten_text_that_was_typed_again_is_like_any_other(synced):
    synced.archive("forget", "chess", "--yes")
    synced.append(FOUR[3])
    synced.run("import")
    synced.run("undo", id_in(synced.archive("archive", "USER", "chess")))
    assert (synced.memory(), synced.archived()) == (FOUR, [])


def promote_a_file_of_two(world):
    world.archive("archive", "USER", "chess")
    [file] = world.folder.glob("archive/*.md")
    file.write_text(f"{file.read_text()}\n## Entry\n{CAT}\n")
    return id_in(world.archive("promote", "USER", "chess"))


def test_one_entry_of_a_promoted_file_goes_back_into_the_archive(synced):
    promote_a_file_of_two(synced)
    synced.run("undo", event(synced, "cat"))
    assert (synced.memory(), synced.archived()) == (FOUR, [CAT])


def test_what_forget_left_of_a_promoted_file_goes_back_into_the_archive(synced):
    key = promote_a_file_of_two(synced)
    synced.archive("forget", "USER", engine.entry_id(CAT), "--yes")
    synced.run("undo", key)
    assert (synced.memory(), synced.archived()) == (FOUR[:3], [FOUR[3]])


def test_the_same_text_in_another_stores_archive_is_another_entry(synced):
    synced.learn(FOUR[3], store="MEMORY")
    for store in ("USER", "MEMORY"):
        synced.archive("archive", store, "chess")
    synced.run("undo", id_in(synced.archive("promote", "USER", "chess")))
    assert synced.archived() == [FOUR[3], FOUR[3]]


def test_a_removal_is_undone_though_the_agent_has_dropped_what_came_with_it(synced):
    synced.edit(FOUR[0], "")
    synced.note().write_text(f"{synced.text()}\n## Entry #pin\n{CAT}\n")
    key = id_in(synced.run("import"))
    synced.forget("cat")
    synced.run("undo", key, code=None)
    assert synced.memory() == FOUR
