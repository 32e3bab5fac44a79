"""Backups, modes, owners and symlinks."""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
from support.programs import (
    shell,
)
from support.world import FOUR, World, add_skill, backups

import hermes_memory_sync as engine

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")


def mode(path):
    return path.stat().st_mode & 0o777


def test_import_backs_up_the_old_file_and_keeps_its_mode(synced):
    synced.memory_file().chmod(0o640)
    before = synced.memory_file().read_bytes()
    synced.append("Owns a cat")
    synced.run("import")
    [backup] = synced.home.glob("memories/USER.md.bak.*")
    assert re.fullmatch(r"USER\.md\.bak\.\d{8}T\d{6}", backup.name)
    assert backup.read_bytes() == before
    assert [mode(backup), mode(synced.memory_file())] == [0o600, 0o640]
    assert [mode(synced.note()), mode(synced.folder), mode(synced.records)] == [0o600, 0o700, 0o700]


def test_our_newest_fifty_backups_are_kept_and_all_of_hermess(world):
    path = world.memory_file()
    hermess = path.with_name("USER.md.bak.1700000000")
    hermess.touch()
    for number in range(55):
        engine.back_up(path, str(number).encode())
    assert [int(backup.read_text()) for backup in backups(path)] == list(range(5, 55))
    assert hermess.exists()


def test_a_backup_with_an_impossible_date_does_no_harm(synced):
    synced.memory_file().with_name("USER.md.bak.20991301T000000").touch()
    assert engine.back_up(synced.memory_file(), b"a") != engine.back_up(synced.memory_file(), b"b")


def test_a_symlinked_memory_file_is_written_through(synced):
    target = synced.memory_file().rename(synced.root / "dotfiles.md")
    synced.memory_file().symlink_to(target)
    synced.append("Owns a cat")
    synced.run("import")
    assert synced.memory_file().is_symlink() and target.read_text().endswith("Owns a cat")
    target.unlink()
    assert "links to a missing file" in synced.run("sync", code=1).stderr


def test_an_edit_between_our_read_and_our_write_is_merged(synced, monkeypatch):
    replace_memory = engine.Transaction.replace_memory

    def write_then_type(*arguments):
        synced.append("Runs at dawn")
        return replace_memory(*arguments)

    monkeypatch.setattr(engine.Transaction, "replace_memory", write_then_type)
    synced.append("Owns a cat")
    synced.run("import")
    assert synced.memory() == [*FOUR, "Owns a cat"]
    assert synced.entries() == [*FOUR, "Owns a cat", "Runs at dawn"]


@pytest.fixture
def open_world(monkeypatch):
    """A world that another user can reach, which pytest's own folders are not."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        monkeypatch.setenv("HOME", folder)
        monkeypatch.setenv("HERMES_MANAGED_DIR", folder)
        world = World(Path(folder).resolve())
        world.learn(*FOUR)
        yield world


def give_away(world):
    for path in world.root.rglob("*"):
        os.chown(path, 10000, 10000)


@as_root
def test_under_root_new_files_belong_to_the_folders_owner(open_world):
    give_away(open_world)
    open_world.run("sync")
    open_world.append("Owns a cat")
    open_world.run("import")
    assert open_world.memory()[-1] == "Owns a cat"
    assert {path.stat().st_uid for path in open_world.root.rglob("*")} == {10000}


@as_root
def test_so_do_those_of_a_pull(open_world):
    open_world.run("sync")
    laptop = open_world.clone(open_world.add_remote())
    laptop.append("Runs at dawn")
    laptop.publish()
    open_world.learn("Owns a cat")
    give_away(open_world)
    open_world.run("sync")
    open_world.run("sync", "--pull", "--two-way", "--push")
    assert len(open_world.memory()) == 6
    assert {path.stat().st_uid for path in open_world.root.rglob("*")} == {10000}


def as_a_user(world, *arguments, code=0):
    """Root can read and write anything, so drop to a user once Python has started."""
    shutil.copy(engine.__file__, world.root)
    become = ""
    if os.geteuid() == 0:
        give_away(world)
        become = "import os, fcntl, pwd, locale, shutil; os.setgid(10000); os.setuid(10000); "
    start = f"import sys, hermes_memory_sync as engine; {become}sys.exit(engine.main())"
    return shell(sys.executable, "-c", start, *arguments, cwd=world.root, code=code)


def test_a_read_only_vault_is_a_clear_error(open_world):
    open_world.run("sync")
    open_world.learn("Owns a cat")
    shell("chmod", "-R", "a-w", open_world.vault)
    failed = as_a_user(open_world, "sync", code=1)
    shell("chmod", "-R", "u+w", open_world.vault)
    assert "USER.md: Permission denied. Check its owner and permissions" in failed.stderr
    assert open_world.entries() == FOUR and open_world.memory() == [*FOUR, "Owns a cat"]


def test_an_unreadable_folder_among_the_skills_is_said_once(open_world):
    add_skill(open_world.home / "skills", "mine")
    (open_world.home / "skills/lost+found").mkdir(0)
    assert "lost+found: Permission denied" in as_a_user(open_world, "sync", "--quiet").stdout
    assert as_a_user(open_world, "sync", "--quiet").stdout == ""
    assert (open_world.folder / "skills/mine.md").exists()
