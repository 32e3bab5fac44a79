"""A home and a vault as format 1 stored them open whole. The sample's README says what it holds."""

import json
import re
import shutil
import sys
from datetime import datetime
from hashlib import sha256
from pathlib import Path

import pytest
from support.programs import PROJECT, printed_command, shell
from support.releases import arguments_in, unpacked
from support.world import FOUR, snapshot, tree

pytestmark = pytest.mark.xdist_group("format-1")  # On several workers they would wait for `old`.
SAMPLE = PROJECT / "tests/samples/format-1"
ROOT = Path("/tmp/hermes-memory-sync-format-1")
WRAPPER = ROOT / ".hermes/scripts/hermes-memory-sync-b13651bf.py"


@pytest.fixture
def old():
    with unpacked(SAMPLE) as world:
        yield world


def job():
    """Run the job. Leaves out the alert on the waiting edit of SOUL, which 1.0.0 did not have."""
    return re.sub("SOUL: your edit waits.*\n", "", shell(sys.executable, WRAPPER).stdout)


def test_the_job_says_what_was_left_unsaid_and_nothing_twice(old):
    watched = [old.folder, *old.home.rglob("memories")]
    before = snapshot(*watched)
    [alert] = job().splitlines()
    assert alert.startswith("play/MEMORY: mass removal: the agent dropped 3 of 3 entries")
    migrated, head = snapshot(*watched), old.head()
    changed = {path for path in {*before, *migrated} if before.get(path) != migrated.get(path)}
    pages = {*old.folder.rglob("skills-index.md"), *old.folder.rglob("overview.md")}
    assert changed == {old.note("MEMORY"), old.folder / "archive-index.md", *pages}
    assert job() == ""
    assert (old.head(), snapshot(*watched)) == (head, migrated)
    shell("sh", "-c", printed_command(alert, "To put them back"))
    restored = old.but(profile="play").memory("MEMORY")
    assert sorted(restored) == ["Grows tomatoes", "Owns a kayak", "Reads poetry", "Sails"]


def test_a_new_trouble_is_not_taken_for_one_that_was_said(old):
    work = old.but(profile="work")
    work.edit("Lives in Malang", "")
    work.edit("chess", "go")
    work.revise("chess", "Plays bridge")
    said = [alert.split(": ")[:2] for alert in job().splitlines()]
    assert said == [["play/MEMORY", "mass removal"], ["work/USER", "conflict"]]


def test_waiting_edits_wait_for_an_import_and_then_arrive(old):
    job()
    assert old.memory() == ["Plays chess"]
    assert "waits for an import after the agent's mass removal" in old.run("status").stdout
    old.edit(re.search("Guest wifi password.*", old.text("MEMORY"))[0], "", "MEMORY")
    old.run("import", "--trust", code=3)  # The conflict copy is still there.
    assert old.memory() == ["Plays chess", "Swims on Sundays"] and "%%rated 1500%%" in old.text()
    assert old.memory("MEMORY")[1:] == [
        "100%% sure that backups run nightly",
        "The printer is upstairs",
        "Likes\u200b tea",
    ]
    assert old.memory_file("SOUL").read_text() == "Be bold.\n\nBe brief.\n"


def test_a_credential_is_masked_which_is_no_edit_and_doctor_finds_it_in_history(old):
    before = old.memory("MEMORY"), old.json("diff")["stores"], old.json("log")["events"]
    assert (
        b"hunter2000" in old.note("MEMORY").read_bytes()
        and len(before[1]["MEMORY"]["waiting"]) == 1
    )
    assert "now has a mark" in old.run("sync", "--two-way", code=3).stdout
    assert b"hunter2000" not in b"".join(snapshot(old.folder).values())
    assert (old.memory("MEMORY"), old.json("diff")["stores"]) == before[:2]
    assert len(old.json("log")["events"]) == len(before[2])
    findings = old.run("doctor", code=3).stdout
    assert "history still has a credential: _hermes/MEMORY.md" in findings
    assert "hunter" not in findings


@pytest.mark.parametrize("synced_first", [False, True])
def test_a_new_home_is_rebuilt_from_it(old, synced_first):
    new = old.but(home="new")
    if synced_first:
        new.run("sync", code=3)
    assert "invisible character" in new.run("rebuild", code=3).stdout
    assert new.memory() == old.entries() and new.memory("MEMORY") == old.memory("MEMORY")
    assert "memory_char_limit: 130" in (new.home / "config.yaml").read_text()
    assert new.memory_file("SOUL").read_text() == "Be bold.\n\nBe brief.\n"
    assert tree(new.home / "skills/garden") == tree(old.home / "skills/garden")
    assert new.but(profile="work").memory() == old.but(profile="work").entries()


def test_our_import_still_does_not_count_as_the_agent_writing(old):
    days = old.json("status")["stores"]["MEMORY"]["days_since_agent_wrote"]
    assert days == (datetime.now() - datetime.fromtimestamp(1767225600)).days


def test_an_earlier_version_is_still_known_as_one(old):
    old.git("checkout", "c9dc285", "--", "_hermes/USER.md")
    assert "USER: the note was an old copy, and is now up to date" in job()
    assert old.entries() == ["Plays chess", "Swims on Sundays"]


def test_generated_files_are_still_ours_and_the_overview_remembers(old):
    shutil.rmtree(old.home / "skills")
    old.learn("Owns a cat")
    assert "your edit" not in old.run("sync", code=3).stdout
    assert not (old.folder / "skills/water.md").exists()
    overview = (old.folder / "overview.md").read_text()
    assert "Owns a cat" in overview and "added by import: The printer is upstairs" in overview


def test_files_that_it_did_not_copy_are_no_edit_of_a_skill(old):
    (next(old.home.glob("skills/garden/*")) / "notes.txt").write_text("Always there")
    old.run("sync", code=3)
    assert "**Skill**" not in old.overview()


def test_history_backups_and_the_archive_open(old):
    events = old.json("log", "--removed")["events"]
    assert [(event["source"], *event["old"]) for event in events] == [
        *(("agent", entry) for entry in FOUR[:3]),
        ("archive", "Collects stamps"),
    ]
    [archived] = json.loads(old.archive("list", "--json").stdout)["entries"]
    assert (archived["id"], archived["reason"]) == ("065be286", "gave it up")
    old.run("restore", "USER", "--from", "USER.md.bak.20261225T160755")
    old.archive("promote", "USER", "065be286")
    assert old.memory() == [*FOUR, "Collects stamps"]


def test_init_keeps_the_wrappers_options(old):
    before = arguments_in(WRAPPER)
    old.run("init", "--no-cron", code=3)
    assert arguments_in(WRAPPER) == before
    assert len(job().splitlines()) == 1


def test_a_pause_moves_with_a_vault_that_today_has_not_yet_synced(old):
    old.vault.rename(ROOT / "Moved")
    assert (
        "USER: two-way sync is paused"
        in old.but(vault="Moved").run("sync", "--two-way", code=3).stdout
    )
    assert old.memory() == ["Plays chess"]


def test_keys_of_a_later_release_are_ignored_and_kept(old):
    records = list(old.records.rglob("*.json"))
    for path in records:
        stored = json.loads(path.read_text())
        for part in (stored, stored["data"], stored["data"].get("USER", {})):
            part["later"] = [1]
        stored["checksum"] = sha256(json.dumps(stored["data"]).encode()).hexdigest()[:16]
        path.write_text(json.dumps(stored))
    before = snapshot(old.records)
    assert len(job().splitlines()) == 1
    old.run("import", "USER", code=3)
    assert old.memory() == ["Plays chess", "Swims on Sundays"]
    changed = {path.name.split("-")[0] for path in records if path.read_bytes() != before[path]}
    assert changed == {"place", "alerts", "writes.json"}
    for path in records:
        assert path.read_bytes().count(b'"later"') == before[path].count(b'"later"')
