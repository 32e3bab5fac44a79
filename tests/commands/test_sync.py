"""The main job, against the real MemoryStore."""

import shutil

import pytest
from support.inputs import SAMPLES
from support.programs import (
    printed_command,
    shell,
)
from support.world import FOUR, snapshot


def test_three_changes_on_each_side_all_arrive(world):
    world.learn(*FOUR, "Owns a bicycle", "Works from home")
    world.run("sync")
    assert "## Entry 2\nLives in Surabaya" in world.git("show", "HEAD:_hermes/USER.md")
    world.append("Allergic to peanuts")
    world.edit("Surabaya", "Bandung")
    world.edit("Plays chess", "")
    world.learn("Has two children")
    world.revise("coffee", "Drinks green tea")
    world.run("sync")
    assert "Lives in Surabaya" in world.memory() and world.waiting() == 3
    world.forget("bicycle")
    output = world.run("import").stdout
    assert "[-Surabaya-]{+Bandung+}" in output and "/new" in output
    expected = [FOUR[0], "Lives in Bandung", "Drinks green tea", "Works from home"]
    expected += ["Allergic to peanuts", "Has two children"]
    assert world.memory() == world.entries() == expected
    assert world.subjects()[::-1][1:] == [
        "Vault: USER +1 ~1 -1",
        "Agent: USER +1 ~1",
        "Agent: USER -1",
        "Import: USER +1 ~1 -1",
    ]
    world.assert_idle()
    world.revise("peanuts", "Allergic to nuts")
    world.forget("Bandung")


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.name)
def test_each_sample_goes_there_and_back(world, sample):
    store = sample.suffixes[-2][1:]
    world.set_limits(USER=5000, MEMORY=5000)
    shutil.copy(sample, world.memory_file(store))
    before = [entry.removeprefix("\ufeff") for entry in world.memory(store)]
    world.run("sync")
    assert world.memory_file(store).read_bytes() == sample.read_bytes()
    world.assert_idle()
    world.append("One more", store=store)
    world.run("import")
    assert world.memory(store) == [*before, "One more"]
    world.forget("One more", store=store)


def test_an_idle_run_changes_nothing(synced):
    synced.assert_idle()
    before = snapshot(synced.home, synced.folder)
    assert synced.run("sync", "--quiet").stdout == ""
    assert "Nothing to import" in synced.run("import").stdout
    assert snapshot(synced.home, synced.folder) == before


def test_a_waiting_edit_is_committed_as_typed_and_once(synced):
    synced.append("Owns a cat")
    typed = synced.text()
    assert "1 edit waiting" in synced.run("sync").stdout
    assert synced.text() == typed and synced.subjects()[0] == "Vault: USER +1"
    assert len(synced.subjects()) == 2
    synced.assert_idle()


def test_export_makes_no_repository_and_backs_up_what_it_rewrites(world):
    world.learn("Plays chess")
    world.run("export")
    world.append("Owns a cat")
    typed = world.note().read_bytes()
    world.learn("Runs at dawn")
    world.run("export")
    assert world.entries() == ["Plays chess", "Owns a cat", "Runs at dawn"]
    assert typed in snapshot(world.records).values() and not (world.vault / ".git").exists()


def test_a_conflict_keeps_both_until_one_goes(synced):
    synced.edit("Surabaya", "Bandung")
    synced.revise("Surabaya", "Lives in Malang")
    assert "conflict" in synced.run("sync", code=3).stdout
    assert synced.entries()[1:3] == ["Lives in Malang", "Lives in Bandung"]
    synced.learn("Owns a cat")
    synced.run("sync", code=3)
    assert synced.text().count("%% hermes-memory-sync: conflict") == 1
    synced.assert_idle(code=3)
    synced.edit("Lives in Malang", "")
    synced.run("sync")
    assert "%%" not in synced.text()
    synced.run("import")
    assert synced.memory()[:3] == [FOUR[0], "Lives in Bandung", FOUR[2]]


def test_importing_a_conflict_gives_hermes_both(synced):
    synced.edit("Surabaya", "Bandung")
    synced.revise("Surabaya", "Lives in Malang")
    assert "Hermes gets both" in synced.run("import", "--dry-run", code=3).stdout
    assert "Hermes gets both" in synced.run("import", code=3).stdout
    assert synced.memory()[1:3] == ["Lives in Malang", "Lives in Bandung"]
    assert "%%" not in synced.text()
    synced.assert_idle()


def test_a_new_order_waits_and_is_imported(synced):
    synced.retype(FOUR[::-1])
    assert synced.waiting() == 1
    assert "new order" in synced.run("import").stdout
    assert synced.memory() == FOUR[::-1]


@pytest.mark.parametrize("discard", [lambda p: p.unlink(), lambda p: p.write_text(" \n")])
def test_a_deleted_or_blank_note_is_written_again(synced, discard):
    synced.append("Owns a cat")
    synced.run("sync")
    discard(synced.note())
    synced.run("import")
    assert synced.entries() == synced.memory() == FOUR
    assert synced.subjects()[0] == "Vault: USER -1"


def test_a_new_home_gets_notes_that_are_ready_to_add_to(world):
    world.run("sync")
    assert world.entries() == [] and not world.memory_file().exists()
    world.assert_idle()
    world.append("Owns a cat")
    world.run("import")
    assert world.memory() == ["Owns a cat"] and "%%" not in world.text()


def test_a_missing_memory_file_is_not_a_removal(synced):
    synced.memory_file().unlink()
    assert "left alone" in synced.run("sync", code=3).stdout
    assert synced.entries() == FOUR
    synced.run("import")
    assert synced.memory() == FOUR


def test_bad_bytes_in_memory_are_not_an_empty_store(synced):
    synced.memory_file().write_bytes(b"one\n\xff")
    assert "USER.md:2: holds bytes" in synced.run("sync", code=1).stderr
    assert synced.entries() == FOUR


def test_mass_removal_in_the_vault_is_held_until_forced(synced):
    synced.retype([])
    assert "mass removal" in synced.run("sync", code=3).stdout
    synced.learn(*(f"word{n}" for n in range(6)))
    for _ in range(2):
        assert "--force" in synced.run("import", code=3).stdout
    assert synced.memory()[:4] == FOUR
    synced.run("import", "--force")
    assert synced.memory() == [f"word{n}" for n in range(6)]


def test_mass_removal_by_the_agent_names_a_way_back_that_only_adds(synced):
    synced.append("Runs at dawn")
    synced.forget("short", "Surabaya", "coffee")
    output = synced.run("sync", code=3).stdout
    assert synced.entries() == ["Plays chess", "Runs at dawn"]
    synced.learn("Owns a cat")
    shell("sh", "-c", printed_command(output, "To put them back"))
    assert synced.memory() == [*FOUR, "Owns a cat"] and synced.waiting() == 1


def test_an_edit_imported_from_one_vault_reaches_the_other(synced):
    other = synced.but(vault="Work")
    other.run("sync")
    other.append("Owns a cat")
    synced.edit("Surabaya", "Bandung")
    synced.run("import")
    other.run("sync")
    assert other.entries() == [*synced.memory(), "Owns a cat"]
    assert "Lives in Bandung" in other.entries() and other.waiting() == 1


def test_conflict_copies_are_reported_and_left(synced):
    names = ["USER.sync-conflict-20260101-1.md", "USER (Conflicted copy 1).md", "MEMORY 2.md"]
    for name in [*names, "USER ideas.md"]:
        (synced.folder / name).write_text(synced.text().replace("chess", "go"))
    output = synced.run("import", code=3).stdout
    assert all(f"{name}: a conflict copy" in output for name in names)
    assert all((synced.folder / name).exists() for name in names)
    assert output.count("a conflict copy") == len(names) and synced.memory() == FOUR
    assert synced.json("status")["conflict_copies"] == sorted(names)


def test_a_missing_vault_is_an_error_and_is_not_created(synced):
    shutil.rmtree(synced.vault)
    assert "the vault is missing" in synced.run("sync", code=1).stderr
    assert not synced.vault.exists()
    synced.vault.mkdir()  # A mount point without its disk.
    assert "the vault is missing" in synced.run("sync", code=1).stderr
    synced.run("init", "--no-cron")
    assert synced.entries() == FOUR
