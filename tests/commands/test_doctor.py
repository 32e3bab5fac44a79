"""Each of doctor's checks passes on a healthy set-up, and can fail."""

import json
import os
import re
import shutil
import sys

import pytest
from support.programs import (
    SYNC,
    script,
    shell,
)
from support.world import FOUR, backups


def change_job(world, **fields):
    jobs = [{**world.jobs()[0], **fields}]
    (world.home / "cron/jobs.json").write_text(json.dumps({"jobs": jobs}))


def write(name, text):
    return lambda world: (world.home / name).write_text(text)


def pass_arguments_on(world):
    script(world.home / "scripts/mine.sh", '# To sync\nexport A=1\nhermes-memory-sync.sh "$@"')
    change_job(world, script="mine.sh")


def attribute(world, clean):
    (world.vault / ".gitattributes").write_text("_hermes/** filter=x\n")
    for step in ("clean", "smudge") * clean:
        world.git("config", f"filter.x.{step}", "cat")


def approve_writes_after_the_skill(world):
    world.run("init", "--agent-archive", "--no-cron")
    assert troubles(world) == []
    world.set_limits("  write_approval: true\n")


def share_beside(world, name):
    world.run("sync", "--share")
    (world.vault / name).touch()


@pytest.fixture
def healthy(synced, shared):
    shared(lambda world: world.run("init", "--deliver", "telegram"))
    (synced.home / "cron/ticker_heartbeat").touch()  # As a running gateway does.
    return synced


def troubles(world, *options, **more):
    findings = world.json("doctor", *options, code=None, **more)["findings"]
    return [finding for finding in findings if finding["grade"] != "ok"]


USER = "memories/USER.md"
FAULTS = {
    "job: No Hermes cron job": write("cron/jobs.json", '{"jobs": []}'),
    "job: last run failed": lambda w: change_job(w, last_status="error", last_error="boom"),
    "job: not delivered": lambda w: change_job(w, last_delivery_error="no chat"),
    "job: reach nobody": lambda w: change_job(w, deliver="local"),
    "job: paused": lambda w: w.hermes("cron", "pause", w.jobs()[0]["id"]),
    "job: No gateway": lambda w: (w.home / "cron/ticker_heartbeat").unlink(),
    "job: script is missing": lambda w: (w.home / "scripts" / w.jobs()[0]["script"]).unlink(),
    "job: Alerts to origin would reach nobody": lambda w: change_job(w, deliver="origin"),
    "job: Alerts to telegarm would": lambda w: change_job(w, deliver="slack, telegarm"),
    "job: was not delivered": lambda w: change_job(w, last_status="delivery_failed"),
    "job: cron passes no arguments": pass_arguments_on,
    "hook: until you approve it": lambda w: w.run("init", "--hook", "--no-cron"),
    "skill: out of date": approve_writes_after_the_skill,
    "plugin: /mem does not work": write("config.yaml", "plugins: {enabled: [memory-sync]}"),
    "scripts: out of date": write("scripts/hermes_memory_sync.py", "old"),
    "scripts: writable by others": lambda w: (w.home / "scripts").chmod(0o777),
    "permissions: memories/USER.md is open": lambda w: w.memory_file().chmod(0o644),
    "permissions: _hermes is open": lambda w: w.folder.chmod(0o755),
    "permissions: .git is open": lambda w: (w.vault / ".git").chmod(0o755),
    "memory: byte order mark": write(USER, "\ufeffone"),
    "memory: has stray spacing": write(USER, "one \n§\ntwo"),
    "memory: over the whole limit": write(USER, "x" * 1400),
    "memory: ends in a § line": write(USER, "one\n§"),
    "memory: not UTF-8": lambda w: w.memory_file().write_bytes(b"\xff"),
    "limits: not a plain whole number": write("config.yaml", 'memory:\n  user_char_limit: "1"'),
    "limits: not valid YAML": write("config.yaml", "model: [\n"),
    "limits: memory stands twice": write("config.yaml", "memory:\n  a: 1\nmemory:\n  b: 2\n"),
    "notes: conflict marker": lambda w: w.edit("Lives", ">>>>>>> x\nLives"),
    "notes: mass removal": lambda w: w.retype([]),
    'scanner: with Sari" out of the prompt': write(USER, "Weekly check-in with Sari"),
    "credentials: an entry seems": lambda w: w.append("wifi password: hunter2000"),
    "credentials: history still has": lambda w: (w.append("pwd=hunter2000"), w.run("import")),
    "repository: detached": lambda w: w.git("checkout", "--detach"),
    "repository: index.lock": lambda w: (w.vault / ".git/index.lock").touch(),
    "repository: git-ignored": lambda w: (w.vault / ".gitignore").write_text("_hermes/"),
    "repository: no history": lambda w: shutil.rmtree(w.vault / ".git"),
    "filter: not set up": lambda w: attribute(w, clean=False),
    "filter: in plain text": lambda w: attribute(w, clean=True),
    "remote: ls-remote failed": lambda w: w.git("remote", "add", "origin", w.root / "gone"),
    "copies: conflict copy": lambda w: (w.folder / "USER 2.md").touch(),
    "machines: Syncthing carries": lambda w: share_beside(w, ".stfolder"),
    "machines: A file sync program has left": lambda w: share_beside(
        w, ".git/index (conflicted copy)"
    ),
}


def test_a_healthy_set_up_passes_every_check(healthy):
    assert healthy.run("doctor").stdout == f"Profile default: {healthy.folder}: all is in order.\n"
    passed = re.findall(r"\n  ok +(\w+)", healthy.run("doctor", "--verbose").stdout)
    assert sorted(passed) == sorted({fault.split(":")[0] for fault in FAULTS})


@pytest.mark.parametrize("fault", FAULTS)
def test_each_fault_is_found_and_has_a_remedy(healthy, fault):
    check, text = fault.split(": ")
    FAULTS[fault](healthy)
    found = troubles(healthy)
    assert any(f["check"] == check and text in f["text"] and f["remedy"] for f in found), found
    assert "hunter" not in str(found)


def test_a_queued_delivery_and_a_home_channel_are_in_order(healthy):
    (healthy.home / ".env").write_text(f"OBSIDIAN_VAULT_PATH={healthy.vault}\nIRC_HOME_CHANNEL=7\n")
    for target in ("origin", "irc", "discord:12,Telegram"):
        change_job(healthy, last_status="delivery_queued", deliver=target)
        assert troubles(healthy) == []


def test_a_cloned_profile_is_not_taken_for_synced(healthy):
    healthy.hermes("profile", "create", "twin", "--clone-all", "--no-alias")
    twin = healthy.but(profile="twin")
    assert any("syncs another profile" in finding["text"] for finding in troubles(twin))
    assert "Profiles left out: twin" in healthy.run("init", "--no-cron").stdout


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_a_memory_file_of_another_owner_is_found(healthy):
    os.chown(healthy.memory_file(), 10000, 10000)
    assert "chown" in troubles(healthy)[0]["remedy"]


def test_a_scanner_out_of_reach_is_said(synced):
    bare = synced.root / "bin"
    bare.mkdir()
    (bare / "git").symlink_to(shutil.which("git"))
    shell(sys.executable, "-m", "venv", "--without-pip", "bare")
    doctor = shell(SYNC, "doctor", env={"PATH": f"{bare}:{synced.root}/bare/bin"}, code=3)
    assert "scanner cannot be reached" in doctor.stdout


def test_fix_mends_permissions_a_bom_and_drift_after_a_backup(healthy):
    damaged = ("\ufeff" + " \n§\n\n".join(FOUR) + "\n§\n").encode()
    healthy.memory_file().write_bytes(damaged)
    healthy.memory_file().chmod(0o666)
    assert {finding["grade"] for finding in troubles(healthy, "--fix")} == {"fixed"}
    assert troubles(healthy) == [] and healthy.memory() == FOUR
    assert backups(healthy.memory_file())[0].read_bytes() == damaged
    healthy.forget("chess")


def test_a_note_that_git_has_written_is_no_fault_in_a_private_folder(healthy):
    healthy.note().chmod(0o644)
    assert troubles(healthy) == []


def test_it_names_the_profiles_that_it_did_not_check(synced):
    (work := synced.but(profile="work")).learn("Uses Jira")
    work.run("sync")
    assert "--all-profiles" in synced.run("doctor", code=3).stdout.splitlines()[-1]


def test_fix_needs_neither_the_vault_nor_a_readable_config(synced):
    synced.memory_file().write_text("one \n§\ntwo")
    shutil.rmtree(synced.vault)
    (synced.home / "config.yaml").write_text("memory:\n  memory_char_limit: many\n")
    assert "fixed" in {finding["grade"] for finding in troubles(synced, "--fix")}
    assert synced.memory_file().read_text() == "one\n§\ntwo" and not synced.vault.exists()


def test_a_full_stop_in_a_path_does_not_cut_a_finding(world):
    numbered = world.but(vault="01. Notes")
    numbered.run("sync")
    (copy := numbered.folder / "USER 2.md").touch()
    [finding] = [finding for finding in troubles(numbered) if finding["check"] == "copies"]
    assert finding["text"] == f"{copy}: a conflict copy, never imported."
    assert finding["remedy"] == "Move what you need into the note, then delete it."


def test_a_wrapper_with_a_mistyped_option_does_not_stop_the_checks(healthy):
    wrapper = healthy.home / "scripts" / healthy.jobs()[0]["script"]
    wrapper.write_text(wrapper.read_text().replace("'--quiet'", "'--warn-at=80pc'"))
    assert "ok     copies" in healthy.run("doctor", "--verbose", code=None).stdout
