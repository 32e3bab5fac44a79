"""The command line, and the commands that only read."""

import json
import os
import pty
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support.programs import (
    ARCHIVE,
    SYNC,
    archive_script,
    shell,
)
from support.world import FOUR, snapshot

import hermes_memory_sync as engine


def test_demo_needs_no_hermes_and_touches_only_its_folder(world):
    shutil.rmtree(world.home)
    output = shell(SYNC, "demo", "try").stdout
    assert "Lives in Bandung" in (world.root / "try/hermes/memories/USER.md").read_text()
    assert "Import: USER ~1" in output and not world.home.exists() and not snapshot(world.vault)
    assert "is not empty" in world.run("demo", "try", code=1).stderr
    assert "MEMORY would go from 96% to 58%" in output and "MEMORY is 58% full" in output
    assert "canned" in output and "+ NAS: 10.0.0.7" in output
    assert "migration" in (world.root / "try/vault/_hermes/archive-index.md").read_text()


@pytest.mark.parametrize("program", [engine.SYNC, archive_script["ARCHIVE"]], ids=lambda p: p.name)
def test_help_lists_each_command_once_under_a_task(program):
    groups = re.findall(r"(?m)^to .*:\n((?:  .*\n)+)", program.parser().format_help())
    listed = [line.split()[0] for group in groups for line in group.splitlines()]
    assert len(groups) >= 3 and sorted(listed) == sorted(program.commands)


def test_the_launcher_works_through_a_symlink_and_ignores_modules_in_the_current_folder(synced):
    (synced.root / "link").symlink_to(SYNC)
    (synced.root / "json.py").write_text("raise SystemExit(9)")
    assert engine.__version__ in shell(synced.root / "link", "--version").stdout


def test_options_stand_on_either_side_of_the_command(world):
    world.but(vault="sync")
    status = shell(SYNC, "--json", "--vault", "sync", "status", "--folder", "log").stdout
    assert json.loads(status)["profiles"][0]["folder"].endswith("/sync/log")


@pytest.mark.parametrize(
    "line",
    [
        *["", "snyc", "sync --force", "import NOTES", "restore USER", "restore SOUL --entry x"],
        *["log --since someday", "log -n -1", "sync --warn-at 0", "init --schedule 6h"],
        *[
            "sync --vault=",
            "sync --profile a --all-profiles",
            "restore USER --from x --all-profiles",
        ],
    ],
)
def test_wrong_usage_exits_2(world, line):
    assert "usage:" in world.run(*line.split(), code=2).stderr
    assert not snapshot(world.root)


@pytest.mark.parametrize("program", [engine.SYNC, archive_script["ARCHIVE"]], ids=lambda p: p.name)
def test_a_commands_help_has_its_own_options_and_examples_and_one_line_for_the_rest(program):
    shared = [option.name for option in engine.PLACE_OPTIONS]
    assert all(program.parser().format_help().count(f"{flag} ") == 1 for flag in shared)
    for name, command in program.commands.items():
        own, examples = program.parser(name).format_help().split("examples:\n")
        flags = {option.name for option in command.options if option.name.startswith("-")}
        assert flags <= set(re.findall(r"(?m)^  (-[\w-]+)", own)) <= flags
        assert examples.startswith(f"  {program.name} {name}")
        assert examples.endswith(f"shared options: {program.name} --help\n")


def test_no_message_cites_a_file_of_the_project():
    for program in (engine.__file__, ARCHIVE):
        assert not re.findall(r"docs/\S*|README|tests/\S*", Path(program).read_text())


def test_no_hermes_home_and_no_git_are_clear_errors(world):
    assert "no Hermes home" in world.run("sync", "--hermes-home", "none", code=1).stderr
    path = os.environ["PATH"].split(os.pathsep)[0]
    assert "Check that it is installed" in world.run("sync", env={"PATH": path}, code=1).stderr


def test_status_counts_each_side(synced):
    synced.edit("Surabaya", "Bandung")
    synced.learn("Owns a cat", "Runs at dawn")
    (synced.home / "config.yaml").write_text("memory:\n  memory_enabled: off\n")
    (synced.home / "pending/memory").mkdir(parents=True)
    (synced.home / "pending/memory/1.json").write_text("{}")
    user = synced.json("status")["stores"]["USER"]
    assert [user[key] for key in ("entries", "limit", "waiting", "unsynced")] == [6, 1375, 1, 2]
    assert user["chars"] == len(synced.memory_file().read_text())
    output = synced.run("status").stdout
    for fact in (
        "█░",
        "1 edit waiting in the note",
        "2 agent changes",
        "SWITCHED OFF",
        "1 memory write",
        "Agent:",
    ):
        assert fact in output


def test_status_check(synced):
    synced.learn("Owns a cat")
    synced.run("status", "--check")
    synced.append("Runs at dawn")
    synced.run("status", "--check", code=3)
    synced.run("import")
    synced.set_limits(USER=110)
    assert " tidy" in synced.run("status", "--check", code=3).stdout
    synced.run("status")


def test_an_import_is_not_the_agent_writing(synced):
    os.utime(synced.memory_file(), (time.time() - 12.5 * 86400,) * 2)
    for entry in ("Owns a cat", "Runs at dawn"):
        synced.append(entry)
        synced.run("import")
    assert "agent last wrote 12 days ago" in synced.run("status").stdout
    synced.learn("Swims")
    assert synced.json("status")["stores"]["USER"]["days_since_agent_wrote"] == 0


def test_diff_shows_both_sides(synced):
    assert "Nothing is waiting" in synced.run("diff").stdout
    synced.edit("Surabaya", "Bandung")
    synced.forget("chess")
    assert synced.run("diff").stdout.splitlines() == [
        "USER: in the vault, waiting for import",
        "  ~ Lives in [-Surabaya-]{+Bandung+}",
        "USER: in Hermes, waiting for sync",
        "  - Plays chess",
    ]
    [change] = synced.json("diff")["stores"]["USER"]["waiting"]
    assert change == {
        "change": "edited",
        "old": [FOUR[1]],
        "new": ["Lives in Bandung"],
        "held": None,
    }


@pytest.mark.parametrize("command", ["status", "diff", "log", "doctor"])
def test_reading_commands_write_nothing(synced, command):
    synced.append("Owns a cat")
    synced.learn("Runs at dawn")
    before = snapshot(synced.root)
    assert synced.json(command, code=None)["name"] == "default"
    assert snapshot(synced.root) == before


def test_output_is_safe_for_any_terminal(synced):
    synced.memory_file().write_text("茶 \x1b]0;title\x07 \x9b \u202e")
    for env in ({"LC_ALL": "C"}, {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}):
        output = shell("python3", engine.__file__, "diff", env=env).stdout
        assert "<U+001B>]0;title<U+0007> <U+009B> <U+202E>" in output
    assert "\\u8336" in output


@pytest.mark.parametrize(("env", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal(synced, env, coloured):
    synced.append("Owns a cat")
    screen, terminal = pty.openpty()
    subprocess.run([SYNC, "diff"], stdout=terminal, env={**os.environ, "TERM": "xterm", **env})
    assert (b"\x1b[32m  + Owns a cat" in os.read(screen, 4096)) == coloured
    os.close(screen)
    os.close(terminal)


def test_without_git_the_demo_says_so_and_export_works(world):
    no_git = {"PATH": os.path.dirname(sys.executable)}
    errors = shell(SYNC, "demo", "try", env=no_git, code=1).stderr
    assert errors.startswith("error: git: could not start") and not (world.root / "try").exists()
    world.learn(*FOUR)
    world.memory_file("SOUL").write_text("Be calm.\n\nBe brief.")
    shell(SYNC, "export", env=no_git)
    world.edit("calm", "bold", "SOUL")
    world.memory_file("SOUL").write_text("Be calm.\n\nBe thorough.")
    shell(SYNC, "export", env=no_git)
    assert world.entries() == FOUR and world.entries("SOUL") == ["Be bold.\n\nBe thorough."]


def test_a_missing_command_and_the_other_programs_are_explained(world):
    assert "cron passes no arguments" in world.run(code=2).stderr[: engine.CHAT_LENGTH]
    for command in archive_script["COMMANDS"]:
        assert "program, hermes-memory-archive" in world.run(command, "log", code=2).stderr
    assert "program, hermes-memory-sync" in world.archive("status", code=2).stderr


def test_a_printed_command_runs_where_the_launcher_may_not(synced):
    for path in (SYNC, engine.__file__):
        shutil.copyfile(path, synced.root / os.path.basename(path))
    synced.append("Owns a cat")
    shell("sh", "-c", shell("sh", SYNC.name, "sync").stdout.split("To apply: ")[1])
    assert "Owns a cat" in synced.memory()
