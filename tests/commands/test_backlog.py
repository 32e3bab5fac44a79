"""While the vault cannot be written, every version of the memory is kept, and reaches git later."""

import pytest
from support.programs import script
from support.world import FOUR, snapshot

import hermes_memory_sync as engine


def damaged_note(world):
    world.edit("Lives", "%% Lives")
    return lambda: world.edit("%% Lives", "Lives")


def damaged_note_that_is_then_deleted(world):
    world.edit("Lives", "%% Lives")
    world.commit_all()
    return world.note().unlink


def unfinished_merge(world):
    (marker := world.vault / ".git/MERGE_HEAD").write_text(world.head())
    return marker.unlink


def failing_hook(world):
    return script(world.vault / ".git/hooks/pre-commit", "exit 1").unlink


def unmounted_disk(world):
    away = world.vault.rename(world.root / "away")
    return lambda: away.rename(world.vault)


def moved_vault(world):
    world.vault.rename(world.root / "Moved")
    world.vault, world.folder = world.root / "Moved", world.root / "Moved/_hermes"
    return lambda: (world.home / ".env").write_text("OBSIDIAN_VAULT_PATH=~/Moved\n")


JAMS = [damaged_note, damaged_note_that_is_then_deleted, unfinished_merge, failing_hook]
JAMS += [unmounted_disk, moved_vault]


def story(world):
    events = world.json("log", "USER")["events"][::-1][len(FOUR) :]
    return [(event["source"], event["change"], *event["old"], *event["new"]) for event in events]


@pytest.mark.parametrize("later", [[], ["Owns a cat"]], ids=["back to the start", "on"])
@pytest.mark.parametrize("jam", JAMS)
def test_each_version_becomes_a_commit_of_the_agents(synced, jam, later):
    mend = jam(synced)
    for change in (synced.learn, synced.forget):
        change("Fleeting fact")
        synced.run("sync", "--defer-alerts", code=1)
    mend()
    synced.learn(*later)
    assert synced.run("sync", "--quiet").stdout == ""
    fleeting = [("agent", change, "Fleeting fact") for change in ("added", "removed")]
    assert story(synced) == [*fleeting, *(("agent", "added", entry) for entry in later)]
    assert snapshot(synced.records / "backlog") == {}
    synced.assert_idle()


def test_a_pull_keeps_the_versions_in_their_order(synced, laptop):
    mend = failing_hook(synced)
    for entry in ("One", "Two"):
        synced.learn(entry)
        synced.run("sync", "--pull", code=1)
    mend()
    synced.run("sync", "--pull")
    assert story(synced) == [("agent", "added", "One"), ("agent", "added", "Two")]


def test_no_number_of_later_writes_pushes_a_version_out(synced):
    mend = damaged_note(synced)
    synced.edit("chess", "go")
    for number in range(53):
        synced.memory_file().write_text("\n§\n".join([*FOUR, f"Fact{number}"]))
        synced.run("sync", code=1)
    mend()
    synced.run("sync", "--two-way")
    synced.run("restore", "USER", "--entry", "Fact0")
    assert synced.memory() == [*FOUR[:3], "Plays go", "Fact52", "Fact0"]
    assert [event for event in story(synced) if event[0] == "vault"] == [
        ("vault", "edited", "Plays chess", "Plays go")
    ]


def collide_in_soul(world):
    world.memory_file("SOUL").write_text("Be calm.")
    world.run("sync")
    world.edit("calm", "bold", "SOUL")
    for text in ("Be quiet.", "Be still."):
        world.memory_file("SOUL").write_text(text)
        world.run("sync", code=3)


def test_a_soul_that_waits_for_a_decision_keeps_its_versions(synced):
    collide_in_soul(synced)
    synced.note("SOUL").unlink()
    synced.run("sync")
    assert "Be quiet." in synced.git("log", "-p") and synced.entries("SOUL") == ["Be still."]


def test_export_and_a_mistyped_vault_keep_no_backlog(world):
    world.learn("Plays chess")
    world.run("export")
    world.run("sync", "--vault", "Typo", code=1)
    assert not (world.records / "backlog").exists()


@pytest.mark.parametrize("command", [("import", "USER"), ("import", "SOUL")])
def test_a_command_on_one_store_leaves_the_backlog_of_another(synced, command):
    synced.learn_for_backlog("Fleeting fact", store="MEMORY")
    synced.run(*command)
    synced.run("sync")
    events = synced.json("log", "MEMORY", "Fleeting")["events"]
    assert [event["change"] for event in events] == ["removed", "added"]


def test_an_import_that_decides_for_the_note_first_commits_the_agents_versions(synced):
    collide_in_soul(synced)
    synced.run("import", "--force")
    events = synced.json("log", "SOUL")["events"]
    assert [(event["source"], *event["new"]) for event in events[:3]] == [
        ("import", "Be bold."),
        ("agent", "Be still."),
        ("agent", "Be quiet."),
    ]
    assert not snapshot(synced.records / "backlog") and synced.git("status", "--porcelain") == ""


def test_restoring_a_missing_memory_file_first_commits_its_versions(synced):
    synced.learn_for_backlog("Fleeting fact")
    synced.memory_file().unlink()
    synced.run("restore", "USER", "--from", "HEAD")
    assert synced.memory() == FOUR and "Fleeting fact" in synced.git("log", "-p")


def test_ctrl_c_leaves_the_backlog(synced, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    synced.learn_for_backlog("Fleeting fact")
    with monkeypatch.context() as patches:
        patches.setattr(engine, "commit_text", interrupt)
        assert engine.main(["sync"]) == 1
    synced.run("sync")
    assert "Fleeting fact" in synced.git("log", "-p")
