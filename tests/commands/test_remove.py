"""`init --remove` takes out all that `init` has set up, and nothing else."""

import os
import shutil
import sys

import pytest
from support.depth import slow
from support.programs import PROJECT, SYNC, printed_command, script, shell, typing
from support.releases import unpacked
from support.world import FOUR, add_skill, snapshot

WIFI = "wifi password: hunter2000"
CONFIG = """\
# Mine
plugins:
  enabled: [weather]
hooks:
  post_tool_call:
    - command: echo mine
"""


def remove(world, *options, **more):
    return world.run("init", "--remove", *options, **more).stdout


def traces(world):
    """Return the home's files that have the tool in their name or text, backups and logs aside."""
    files = snapshot(world.home)
    kept = (".bak.", "/logs/")
    return sorted(
        str(path.relative_to(world.home))
        for path, data in files.items()
        if not any(part in str(path) for part in kept)
        if any(name in f"{path.relative_to(world.home)} {data}" for name in ("y-sync", "y_sync"))
    )


def test_everything_goes_from_every_profile_and_the_rest_stays(synced):
    work, second = synced.but(profile="work"), synced.but(vault="Second")
    work.learn("Uses Jira")
    (synced.home / "config.yaml").write_text(CONFIG)
    synced.run("init", "--all-profiles", "--chat", "--hook", "--agent-archive")
    second.run("init", "--hook", "--folder", "Hermes")
    work.but(vault="Third").run("init")
    shell(sys.executable, synced.home / "scripts" / synced.jobs()[0]["script"])
    synced.run("merge-driver", "--install", "--vault", synced.vault)
    names = "hermes-memory-backup.py", "hermes-memory-sync-personal.py"
    mine = [script(synced.home / "scripts" / name, "echo mine") for name in names]
    mine.append(add_skill(synced.home / "skills", "garden"))
    synced.hermes("cron", "create", "0 9 * * *", "--no-agent", "--script", names[0])
    kept = [synced.folder, second.vault, synced.home / "memories", work.home / "memories"]
    before = snapshot(*kept), (synced.home / ".env").read_text()

    said = remove(synced, "--yes")
    assert said.count("the job memory-sync-") == 3 and "Removed." in said
    assert (snapshot(*kept), (synced.home / ".env").read_text()) == before
    assert traces(synced) == ["scripts/hermes-memory-sync-personal.py"]
    assert all(path.exists() for path in mine) and work.jobs() == []
    assert [job["script"] for job in synced.jobs()] == [names[0]]
    config = (synced.home / "config.yaml").read_text()
    assert all(text in config for text in ("# Mine", "- weather", "- command: echo mine"))
    assert "merge." not in synced.git("config", "--local", "--list")
    assert "is not set up" in remove(synced)


def test_without_a_yes_it_only_shows_what_would_go(chat_home):
    before = snapshot(chat_home.root)
    shown = remove(chat_home, "--dry-run")
    assert all(
        str(chat_home.home / name) in shown for name in ("memory-sync", "plugins", "scripts")
    )
    assert remove(chat_home, code=3) == f"{shown}Nothing was changed. To go ahead, add --yes.\n"
    assert snapshot(chat_home.root) == before


@pytest.mark.parametrize(("answer", "code"), [("y\n", 0), ("\n", 3), ("\x04", 3)])
def test_the_installed_copy_asks_on_a_terminal(chat_home, answer, code):
    launcher = chat_home.home / "scripts" / SYNC.name
    with typing(answer) as terminal:
        said = shell(launcher, "init", "--remove", stdin=terminal, code=code).stdout
    assert said.index("To be deleted") < said.index("Remove the tool? [y/N]")
    assert bool(traces(chat_home)) == bool(code)


@pytest.mark.parametrize("more", ["--profile default", "--vault Notes", "Notes", "--chat"])
def test_it_takes_no_option_that_would_seem_to_narrow_it(chat_home, more):
    error = chat_home.run("init", "--remove", "--yes", *more.split(), code=2).stderr
    assert "every profile and vault" in error and traces(chat_home)


@pytest.mark.parametrize("settings", [{}, {"profile": "work"}, {"vault": "Second"}])
def test_a_value_that_the_archive_needs_stays_and_the_warning_brings_it_back(synced, settings):
    (world := synced.but(**settings)).learn(WIFI)
    world.run("init", "--no-cron")
    (synced.home / ".env").write_text("")
    world.archive("archive", "USER", "wifi")
    said = remove(synced, "--yes")
    assert "Warning: An archived entry needs a masked value" in said and "hunter" not in said
    assert [path.name for path in world.records.iterdir()] == ["secrets.json"]
    shell("sh", "-c", printed_command(said, "bring it back"))
    assert WIFI in world.memory()
    remove(synced, "--yes", env={"OBSIDIAN_VAULT_PATH": world.vault})
    assert not world.records.exists()


def test_the_values_stay_while_a_vault_is_away(synced):
    synced.learn(WIFI)
    synced.run("sync")
    shutil.rmtree(synced.vault)
    assert "A vault was not found" in remove(synced, "--yes")
    assert "hunter2000" in (synced.records / "secrets.json").read_text()


def test_a_version_that_git_lacks_stays(synced):
    synced.learn_for_backlog("Owns a cat")
    assert f"{synced.records / 'backlog'} stays" in remove(synced, "--yes")
    synced.run("sync")
    assert "- Owns a cat" in synced.run("log", "--removed").stdout


def test_files_of_the_owners_under_our_names_stay(synced):
    own = script(synced.home / "scripts/hermes-memory-sync.py", "echo hermes-memory-sync")
    synced.hermes("cron", "create", "0 9 * * *", "--name=mine", "--no-agent", "--script", own.name)
    script(synced.home / "plugins/memory-sync/__init__.py", "# Somebody else's")
    add_skill(synced.home / "skills", "memory-archive")
    (synced.home / "config.yaml").write_text("plugins:\n  enabled: [memory-sync]\n")
    before = {
        p: data for p, data in snapshot(synced.home).items() if synced.records not in p.parents
    }
    assert "Your own job mine stays" in remove(synced, "--yes")
    assert snapshot(synced.home) == before


def test_a_job_that_hermes_keeps_stops_it_before_its_scripts_go(synced):
    synced.run("init")
    mute = script(synced.root / "mute/hermes", "echo Failed to remove the job")
    env = {"PATH": f"{mute.parent}:{os.environ['PATH']}"}
    done = synced.run("init", "--remove", "--yes", env=env, code=1)
    assert "Failed to remove" in done.stderr and "Removed" not in done.stdout
    assert synced.fire(synced.jobs()[0])[0]["last_status"] == "ok"
    remove(synced, "--yes")
    assert synced.jobs() == []


def test_setting_up_again_keeps_a_waiting_edit(chat_home):
    chat_home.append("Owns a cat")
    remove(chat_home, "--yes")
    chat_home.run("init", "--no-cron")
    chat_home.run("import")
    assert chat_home.memory() == [*FOUR, "Owns a cat"]


@slow
@pytest.mark.parametrize("sample", ["format-1", "release-1.1.0"])
def test_what_an_earlier_release_set_up_goes_too(sample):
    with unpacked(PROJECT / "tests/samples" / sample) as world:
        before = snapshot(world.folder, world.home / "memories")
        shell(SYNC, "init", "--remove", "--yes")
        assert not snapshot(world.home / "scripts")
        assert snapshot(world.folder, world.home / "memories") == before
