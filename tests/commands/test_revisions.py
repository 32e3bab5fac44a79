"""Notes that are not the one we last wrote: late copies, old versions, lost records."""

import re
import shutil

from support.programs import (
    printed_command,
    shell,
)
from support.world import FOUR

import hermes_memory_sync as engine


def old_copy(world):
    """Return the present note, and move on by one agent's entry."""
    text = world.text()
    world.learn("Owns a cat")
    world.run("sync")
    return text


def test_only_the_edits_of_a_late_copy_count(synced):
    old = old_copy(synced)
    synced.append("Runs at dawn")
    synced.run("sync")
    synced.note().write_text(old.replace("Surabaya", "Bandung"))
    output = synced.run("import", code=3).stdout
    assert "old copy" in output and "+ Runs at dawn" in output
    assert synced.memory() == [FOUR[0], "Lives in Bandung", *FOUR[2:], "Owns a cat"]


def test_a_late_copy_does_not_repeat_a_removal_that_was_undone(synced):
    synced.edit("Plays chess", "")
    old_copy(synced)
    phone = synced.text()
    synced.run("import")
    synced.run("restore", "USER", "--entry", "chess")
    synced.note().write_text(phone.replace("Surabaya", "Bandung"))
    synced.run("import")
    assert {"Plays chess", "Lives in Bandung"} <= set(synced.memory())


def test_sync_takes_an_old_version_for_a_stale_copy(synced):
    old = old_copy(synced)
    synced.append("Runs at dawn")
    synced.run("sync")
    synced.note().write_text(old)
    output = synced.run("sync", code=3).stdout
    assert synced.entries() == [*FOUR, "Owns a cat", "Runs at dawn"]
    shell("sh", "-c", printed_command(output, "go back"))
    assert synced.memory() == FOUR


def test_import_takes_an_old_version_for_a_wish(synced):
    old_copy(synced)
    synced.git("revert", "--no-edit", "HEAD")
    synced.learn("Runs at dawn")
    assert "- Owns a cat" in synced.run("import", "--dry-run").stdout
    assert "goes back" in synced.run("import").stdout
    assert synced.memory() == [*FOUR, "Runs at dawn"]


def test_a_version_that_the_owner_typed_can_be_gone_back_to(synced):
    synced.edit("Surabaya", "Bandung")
    typed = synced.text()
    synced.run("import")
    old_copy(synced)
    synced.note().write_text(typed)
    synced.run("import")
    assert synced.memory() == [FOUR[0], "Lives in Bandung", *FOUR[2:]]


def test_lost_records_give_the_union(synced):
    synced.edit("Plays chess", "Runs at dawn")
    synced.forget("coffee")
    shutil.rmtree(synced.records)
    synced.run("sync")
    assert set(synced.entries()) == {*FOUR, "Runs at dawn"} and synced.waiting() == 2


def test_lost_or_garbled_records_cause_no_rewrite_and_no_commit(synced):
    shutil.rmtree(synced.records)
    synced.assert_idle()
    for path in synced.records.rglob("*.json"):
        path.write_text(path.read_text().replace("Plays chess", "Plays go"))
    synced.assert_idle()
    synced.edit("Plays chess", "")
    synced.run("import")
    assert synced.memory() == FOUR[:3]


def test_two_homes_on_one_folder_settle(synced):
    other = synced.but(home="other")
    other.learn("Owns a cat")
    for each in (other, synced):
        each.run("sync", code=None)
    for each in (other, synced):
        each.assert_idle(code=None)
    assert set(synced.entries()) == {*FOUR, "Owns a cat"} and synced.memory() == FOUR


def test_a_note_without_a_revision_merges_against_the_last(synced):
    synced.note().write_text(re.sub(r"(?s)^---.*?---\n", "", synced.text()).replace("chess", "go"))
    synced.run("import")
    assert synced.memory() == [*FOUR[:3], "Plays go"] and "revision: r" in synced.text()


def test_the_note_of_a_hand_made_script_opens_as_it_is(world):
    world.learn("Plays chess", "Owns a cat")
    world.folder.mkdir()
    world.note().write_text(
        "---\nsource: hermes-agent\ntype: user\nlast_synced: 2026-01-01\nentries: 2\n---\n\n"
        "# User profile\n\n## Entry 1\nPlays chess\n\n---\n\n## Entry 2\nRuns at dawn\n"
    )
    world.run("import")
    assert world.memory() == ["Plays chess", "Runs at dawn", "Owns a cat"]


def test_pruning_spares_the_revision_that_another_vault_uses(synced, monkeypatch):
    other = synced.but(vault="Work")
    other.run("sync")
    monkeypatch.setattr(engine, "REVISIONS_KEPT", 5)
    for number in range(12):
        synced.learn(f"word{number}")
        synced.run("sync")
    assert len(list(synced.records.glob("revisions/*"))) <= 5 + 6
    other.edit("Plays chess", "")
    other.run("import")
    assert "Plays chess" not in synced.memory()
