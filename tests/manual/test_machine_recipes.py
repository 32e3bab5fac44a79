"""The recipes for several machines and for rebuilding run as typed."""

import shutil

from support.manual import follow
from support.world import FOUR, add_skill


def test_a_server_and_a_laptop(user):
    follow("docs/remotes.md", "Set it up")
    laptop = user.but(vault="Laptop")
    laptop.git("clone", user.root / "backup/vault.git", ".")
    follow("docs/remotes.md", "The merge driver")
    laptop.append("Runs at dawn")
    laptop.commit_all()
    user.learn("Owns a dog")
    user.run("sync", "--push")
    laptop.git("pull", "--no-rebase", "--no-edit")
    assert laptop.entries() == [*FOUR, "Owns a cat", "Runs at dawn", "Owns a dog"]


def test_sharing_over_git(user):
    user.add_remote()
    assert "(this one): shares USER and MEMORY" in follow("docs/machines.md", "Sharing over git")
    other = user.but(home="other/.hermes", vault="other/Notes")
    other.git("clone", user.root / "remote.git", ".")
    follow("docs/machines.md", "Sharing over git", env={"HOME": user.root / "other"})
    assert other.memory() == user.memory()


def test_sharing_over_a_file_carrier(user):
    (user.vault / ".stfolder").mkdir()
    assert "carries" not in follow("docs/machines.md", "Sharing over Syncthing")
    assert "Owns a cat" in (user.folder / "shared.md").read_text()


def test_getting_a_skill_back_and_rebuilding(user):
    skill = add_skill(user.home / "skills", "garden/water-plants")
    user.run("sync")
    shutil.rmtree(skill.parent)
    assert "+ water-plants" in follow("docs/backup.md", "Getting a skill back")
    shutil.rmtree(user.home)
    follow("docs/backup.md", "Rebuilding a dead server")
    assert user.memory() == [*FOUR, "Owns a cat"] and skill.exists() and len(user.jobs()) == 1
