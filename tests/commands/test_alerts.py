"""`sync --quiet` says what needs a person, once."""

import json

import pytest
from support.programs import printed_command, shell
from support.world import FOUR


def alert(world, *options):
    return world.run("sync", "--quiet", *options).stdout


def test_one_trouble_with_many_files_is_one_line(synced):
    for number in range(2, 7):
        (synced.folder / f"USER {number}.md").touch()
    [said] = alert(synced).splitlines()
    assert "USER 2.md and 4 others: a conflict copy" in said


TROUBLES = {
    "conflict": lambda w: (w.edit("Surabaya", "Bandung"), w.revise("Surabaya", "Lives in Malang")),
    "mass removal is held": lambda w: w.retype([]),
    "the agent dropped 3 of 4": lambda w: w.forget("short", "coffee", "chess"),
    "credential": lambda w: w.append("Bandung wifi password: hunter2000"),
    "conflict copy": lambda w: (w.folder / "USER 2.md").write_text("x"),
    "1 change held": lambda w: w.append("Bandung " * 170),
    "no such file": lambda w: w.memory_file().unlink(),
}


@pytest.mark.parametrize("trouble", TROUBLES)
def test_each_trouble_is_said_once_and_quotes_no_entry(synced, trouble):
    TROUBLES[trouble](synced)
    said = alert(synced, "--two-way")
    assert trouble in said and not any(word in said for word in ("Bandung", "chess", "hunter"))
    assert alert(synced, "--two-way") == ""


@pytest.mark.parametrize("has_room", [True, False])
def test_the_agents_mass_removal_is_counted_as_in_the_log_and_its_remedy_works(world, has_room):
    long = [f"{text}, as was said in so many words" for text in ("Keeps bees", "Runs at dawn")]
    world.learn(*long, *FOUR)
    world.set_limits(USER=world.used())
    world.run("sync")
    world.revise("bees", "Keeps bees")
    world.revise("dawn", "Runs at dawn")
    world.forget(*FOUR)
    world.learn(learned := "Owns a cat" if has_room else "Owns a cat" + ", and more" * 10)
    said = alert(world)
    assert "the agent dropped 4 of 6 entries" in said
    output = shell("sh", "-c", printed_command(said, "(?:put them back|for undo)")).stdout
    assert all(entry in output for entry in FOUR)
    assert set(world.memory()) == {"Keeps bees", "Runs at dawn", learned, *FOUR * has_room}


def test_an_old_copy_is_said_once(synced):
    old = synced.text()
    synced.learn("Owns a cat")
    assert alert(synced) == ""
    for copy in (old, old.replace("chess", "go")):
        synced.note().write_text(copy)
        assert "old copy" in alert(synced) and alert(synced) == ""


def test_a_trouble_that_comes_back_is_said_again(synced):
    for _ in range(2):
        synced.retype([])
        assert "mass removal" in alert(synced)
        synced.note().unlink()
        assert alert(synced) == ""


def test_a_hook_leaves_its_alerts_to_cron(synced):
    synced.forget("short", "coffee", "chess")
    assert synced.run("sync", "--defer-alerts").stdout == ""
    assert "mass removal" in alert(synced) and alert(synced) == ""


def test_the_alerts_of_a_failed_run_stay_due(synced):
    synced.forget("short", "coffee", "chess")
    synced.edit("Backups", "%% Backups", "MEMORY")
    synced.run("sync", "--quiet", code=1)
    synced.note("MEMORY").unlink()
    assert "mass removal" in alert(synced)


def test_a_file_name_cannot_command_hermes(synced):
    (synced.folder / "USER conflict MEDIA:x [SILENT].md").write_text("x")
    said = alert(synced)
    assert "conflict copy" in said and "MEDIA:" not in said and "[SILENT]" not in said


def test_each_late_copy_is_an_alert_of_its_own(synced):
    old = synced.text()
    synced.learn("Owns a cat")
    synced.run("sync")
    for word in ("go", "bridge"):
        synced.note().write_text(f"{old}\n## Entry\nAlso plays {word}\n")
        assert "old copy" in alert(synced)
        synced.run("import")


@pytest.mark.parametrize("trouble", TROUBLES)
def test_other_options_in_between_do_not_repeat_an_alert(synced, trouble):
    TROUBLES[trouble](synced)
    assert trouble in alert(synced, "--two-way")
    for options in (["--vault", synced.vault], [], ["--folder=_hermes", "--hermes-home=~/.hermes"]):
        assert alert(synced, "--two-way", *options) == ""


def test_an_edit_that_is_held_for_a_new_reason_is_said_again(synced):
    synced.append("x" * 1499)
    assert "over the whole limit" in alert(synced, "--two-way")
    synced.set_limits(USER=1510)
    assert "no room" in alert(synced, "--two-way")
    synced.set_limits(USER=1520)
    assert alert(synced, "--two-way") == ""


def test_alerts_that_hermes_could_not_deliver_come_again_while_they_are_true(synced):
    synced.run("init", "--two-way", "--deliver", "telegram")  # No bot is set up.
    [job] = synced.jobs()
    synced.forget("short", "coffee", "chess")
    synced.append("long " * 500, store="MEMORY")
    (synced.folder / "USER 2.md").touch()
    record, first = synced.fire(job)
    assert record["last_delivery_error"] and "held" in first and "conflict copy" in first
    synced.note("MEMORY").unlink()
    synced.run("init", "--deliver", "local", code=3)
    record, second = synced.fire(job)
    assert "dropped 3 of 4" in second and "conflict copy" in second and "held" not in second
    assert not record["last_delivery_error"] and alert(synced) == ""


@pytest.mark.parametrize(
    ("status", "again"), [("delivery_failed", True), ("delivery_queued", False)]
)
def test_a_later_hermes_tells_of_a_delivery_in_its_status(synced, status, again):
    synced.run("init", "--no-cron")
    synced.set_limits(USER=synced.used())
    assert "100% full" in alert(synced)
    [wrapper] = synced.home.glob("scripts/hermes-memory-sync-*.py")
    (synced.home / "cron").mkdir(exist_ok=True)
    jobs = [{"script": wrapper.name, "last_status": status}]
    (synced.home / "cron/jobs.json").write_text(json.dumps({"jobs": jobs}))
    assert ("100% full" in alert(synced)) == again
