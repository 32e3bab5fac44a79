"""Sharing tells what was meant from what merely differs: requests, tags and returns to a backup."""

import itertools
import shutil

import pytest
from support.chats import chatting, remove, replace
from support.machines import Machine, machines, memories, settle
from support.programs import printed_command, shell
from support.world import FOUR, snapshot

CAT, CHESS, UBUNTU = "Owns a cat", FOUR[3], "This machine runs Ubuntu"
REQUESTS = {
    "promote": lambda machine: machine.archive("promote", "USER", "chess"),
    "restore a version": lambda machine: machine.run("restore", "USER", "--from", "HEAD"),
    "restore the entry": lambda machine: machine.run("restore", "USER", "--entry", "chess"),
}


@pytest.mark.parametrize(
    ("way", "is_published"),
    [*zip(REQUESTS, itertools.repeat(True)), ("promote", False), ("restore a version", False)],
)
def test_a_request_beats_a_removal_that_is_on_its_way(trio, way, is_published):
    server, laptop, desk = trio
    server.archive("archive", "USER", "chess")
    if is_published:
        settle(server, desk)
    REQUESTS[way](laptop)
    assert settle(laptop, server, desk) == "" and memories(*trio) == [set(FOUR)] * 3
    desk.forget("chess")
    assert settle(desk, *trio) == "" and memories(*trio) == [set(FOUR[:3])] * 3


def test_edit_restore_and_edit_on_one_machine_is_no_conflict(trio):
    server, *_ = trio
    for step in (
        lambda: server.revise("chess", "Plays chess on Sundays"),
        lambda: server.run("restore", "USER", "--entry", CHESS),
        lambda: server.memory_file().write_text(server.memory_file().read_text() + " online"),
    ):
        step()
        assert settle(*trio) == ""
    assert memories(*trio) == [{*FOUR[:3], "Plays chess on Sundays", "Plays chess online"}] * 3


@pytest.fixture
def tagged(trio):
    laptop = trio[1]
    laptop.learn(UBUNTU)
    laptop.run("sync")
    laptop.tag(UBUNTU, "#local")
    return laptop


@pytest.mark.parametrize("is_recorded", [True, False])
def test_a_new_fact_in_the_place_of_a_local_entry_is_shared(trio, tagged, is_recorded):
    settle(*trio)
    if is_recorded:
        with chatting(tagged) as chat:
            chat.turn(remove("Ubuntu"), CAT)
    else:
        tagged.forget("Ubuntu")
        tagged.learn(CAT)
    assert settle(*trio) == "" and memories(*trio) == [{*FOUR, CAT}] * 3
    assert "#local" not in tagged.text()


def test_the_tag_follows_real_edits_in_any_words_until_it_is_taken_off(trio, tagged):
    with chatting(tagged) as chat:
        chat.turn(replace("Ubuntu", "Host OS: Debian"), replace("Debian", "Arch, by the way"))
    settle(*trio)
    assert trio[0].memory() == FOUR and "#local\nArch, by the way" in tagged.text()
    tagged.edit(" #local", "")
    tagged.forget("chess")
    settle(*trio)
    assert "Arch, by the way" in trio[0].memory()


@pytest.mark.parametrize("is_readable", [True, False])
def test_a_rewrite_that_hermes_does_not_record_stays_local(trio, tagged, is_readable):
    if is_readable:
        with chatting(tagged) as chat:
            chat.say("Hello")
    else:
        (tagged.home / "state.db").write_text("No database")
    settle(*trio)
    tagged.revise("Ubuntu", "Host OS: Debian")  # As by the background review.
    assert settle(*trio) == "" and trio[0].memory() == FOUR
    assert "#local\nHost OS: Debian" in tagged.text()


def test_a_call_that_names_a_word_of_a_local_entry_passes_no_tag(trio, tagged):
    tagged.learn("The dog runs at dawn")
    settle(*trio)
    with chatting(tagged) as chat:
        chat.turn(replace("runs", CAT), replace("dog", "Keeps bees"), CAT)  # The first is refused.
    settle(*trio)
    assert memories(trio[0]) == [{*FOUR, CAT, "Keeps bees"}]


def test_putting_entries_back_revives_no_other_that_was_removed_elsewhere(trio):
    server, laptop, _ = trio
    version = laptop.head()
    laptop.forget("coffee")
    settle(*trio)
    server.forget("chess")
    settle(server)
    laptop.run("restore", "USER", "--from", version, "--keep")
    assert settle(laptop, *trio) == "" and memories(*trio) == [set(FOUR[:3])] * 3


def test_a_backup_that_only_lacks_an_edit_is_doubted_too(trio):
    server, laptop, desk = trio
    shutil.copy2(laptop.memory_file(), backup := laptop.root / "backup")
    server.revise("chess", edit := "Plays chess on Sundays")
    settle(*trio)
    shutil.copy2(backup, laptop.memory_file())
    said = settle(laptop, server, desk)
    assert memories(server, desk) == [{*FOUR[:3], edit}] * 2
    shell("sh", "-c", printed_command(said, "To put them back"))
    assert settle(laptop, server, desk) == "" and memories(*trio) == [{*FOUR, edit}] * 3


@pytest.mark.parametrize(
    ("copy", "newer"),
    [(shutil.copy2, [CAT]), (shutil.copy, [CAT, "Keeps bees"])],
    ids=["with its time", "as a new file"],
)
def test_memory_that_is_put_back_from_a_backup_removes_nothing_elsewhere(trio, copy, newer):
    server, laptop, desk = trio
    copy(laptop.memory_file(), backup := laptop.root / "backup")
    server.learn(*newer)
    settle(*trio)
    copy(backup, laptop.memory_file())
    laptop.run("sync", "--defer-alerts")  # The hook comes before the job.
    said = settle(laptop, server, desk)
    assert said.count("went back to an earlier version") == 3
    assert memories(server, desk) == [{*FOUR, *newer}] * 2
    shell("sh", "-c", printed_command(said, "To put them back"))
    assert settle(laptop, server, desk) == "" and memories(*trio) == [{*FOUR, *newer}] * 3


def test_the_agent_may_remove_what_it_has_last_learned(trio):
    server, *_ = trio
    for facts in ([CAT], ["Keeps bees", "Runs at dawn"]):
        server.learn(*facts)
        settle(*trio)
        with chatting(server, facts[0]) as chat:
            chat.turn(*map(remove, facts))
        assert settle(*trio) == "" and memories(*trio) == [set(FOUR)] * 3


def test_a_missing_vault_stops_only_its_own_profile(world):
    work = world.but(profile="work")
    (work.home / ".env").write_text(f"OBSIDIAN_VAULT_PATH={world.root / 'Work'}\n")
    (world.root / "Work").mkdir()
    work.learn(CAT)
    world.vault.rmdir()
    assert "the vault is missing" in world.run("sync", "--all-profiles", "--share", code=1).stderr
    assert CAT in (world.root / "Work/_hermes/profiles/work/shared.md").read_text()


def test_a_sync_by_hand_keeps_to_the_store_that_the_job_shares(world):
    server, *_ = machines(world)
    server.learn(UBUNTU, store="MEMORY")
    server.run("init", "--no-cron", "--share-only", "USER")
    said = server.run("sync", "--share").stdout
    assert "Only USER is shared" in said and UBUNTU not in server.ledger.read_text()
    shell("sh", "-c", printed_command(said, "To share both") + " --no-cron")
    assert UBUNTU in server.ledger.read_text()


def test_a_dry_run_shows_what_a_new_machine_would_take_and_give(trio):
    new = Machine(trio[0].root, "new")
    new.learn(CHESS, CAT, "wifi password: hunter2000")
    new.learn(UBUNTU, store="MEMORY")
    before = snapshot(new.root)
    init = "init", "--machine", "new", "--chat", "--dry-run"
    said = new.run(*init, "--share").stdout
    assert f"would be new, and have {new.vault}/_hermes/machines/new" in said and "plugin" in said
    takes, gives = said.split("would give the other machines", 1)
    assert all(entry in takes for entry in FOUR[:3]) and CAT in gives and UBUNTU in gives
    assert CHESS not in said and "hunter2000" not in said
    assert UBUNTU not in new.run(*init, "--share-only", "USER").stdout
    assert "would be created" in new.run(*init, "--share", new.root / "Nowhere").stdout
    assert "would stop sharing" in trio[0].run("init", "--no-share", "--dry-run").stdout
    assert snapshot(new.root) == before and not (new.root / "Nowhere").exists()
