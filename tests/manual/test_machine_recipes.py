"""The recipes for several machines and for rebuilding run as typed."""

import shutil

from support.depth import slow
from support.manual import follow
from support.programs import git
from support.world import FOUR, add_skill

pytestmark = slow


def test_a_server_and_a_laptop(user):
    follow("docs/machines.md", "Editing from a phone or a laptop")
    laptop = user.but(vault="Laptop")
    laptop.git("clone", user.root / "backup/vault.git", ".")
    follow("docs/machines.md", "The merge driver")
    laptop.append("Runs at dawn")
    laptop.commit_all()
    user.learn("Owns a dog")
    user.run("sync", "--push")
    laptop.git("pull", "--no-rebase", "--no-edit")
    assert laptop.entries() == [*FOUR, "Owns a cat", "Runs at dawn", "Owns a dog"]


def test_sharing_over_git(user):
    user.add_remote()
    assert "(this one): shares USER, ledger" in follow("docs/machines.md", "Sharing over git")
    other = user.but(home="other/.hermes", vault="other/Notes")
    other.git("clone", user.root / "remote.git", ".")
    follow("docs/machines.md", "Sharing over git", env={"HOME": user.root / "other"})
    assert other.memory() == user.memory()


def test_sharing_over_a_file_carrier(user):
    (user.vault / ".stfolder").mkdir()
    assert "carries" not in follow("docs/machines.md", "Sharing over Syncthing")
    assert "Owns a cat" in (user.folder / "shared.md").read_text()


def test_backing_up_getting_a_skill_back_and_rebuilding(user):
    skill = add_skill(user.home / "skills", "garden/water-plants")
    remote = user.add_remote()
    follow("docs/backup.md", "Keeping a backup")
    assert "_hermes/skills/water-plants.md" in git(remote, "ls-tree", "-r", "HEAD")
    shutil.rmtree(skill.parent)
    assert "+ water-plants" in follow("docs/backup.md", "Getting a skill back")
    assert skill.exists()
    shutil.rmtree(user.home)
    shutil.rmtree(user.vault)
    git(user.root, "clone", remote, user.vault)
    assert "USER: added 5 entries" in follow("docs/backup.md", "Rebuilding a dead server")
    assert user.memory() == [*FOUR, "Owns a cat"] and skill.exists() and len(user.jobs()) == 1
    assert git(remote, "rev-parse", "HEAD") == user.head()
