"""The recipes for several machines and for rebuilding run as typed."""

import re
import shutil

import pytest
from support.depth import slow
from support.manual import follow
from support.phone import send
from support.programs import git, needs, shell
from support.world import FOUR, add_skill

pytestmark = slow


@pytest.fixture
def host(user):
    """The remote, which is a folder that git knows by the manual's word for its address."""
    git(user.root, "init", "--bare", remote := user.root / "ADDRESS")
    git(user.root, "config", "--global", f"url.{remote}.insteadOf", "ADDRESS")
    assert "ssh-ed25519 " in follow("docs/phone.md", "Making a private remote")
    return remote


@needs("ssh-keygen")
def test_a_server_and_a_laptop(user, host):
    laptop = user.but(vault="Laptop")
    laptop.git("clone", host, ".")
    follow("docs/phone.md", "The merge driver")
    laptop.append("Runs at dawn")
    laptop.commit_all()
    user.learn("Owns a dog")
    user.run("sync", "--push")
    laptop.git("pull", "--no-rebase", "--no-edit")
    assert laptop.entries() == [*FOUR, "Owns a cat", "Runs at dawn", "Owns a dog"]
    laptop.git("push")
    assert "reached the agent:\nUSER, added: Runs at dawn" in send(user, "sync", code=0)
    assert "Runs at dawn" in user.memory()


def test_sharing_over_git(user):
    user.add_remote()
    assert "(this one): shares USER" in follow("docs/machines.md", "Sharing over git")
    other = user.but(home="other/.hermes", vault="other/Notes")
    other.git("clone", user.root / "remote.git", ".")
    follow("docs/machines.md", "Sharing over git", env={"HOME": user.root / "other"})
    assert other.memory() == user.memory()


def test_sharing_over_a_file_carrier(user):
    (user.vault / ".stfolder").mkdir()
    assert "carries" not in follow("docs/machines.md", "Sharing over Syncthing")
    assert "Owns a cat" in (user.folder / "shared.md").read_text()


@needs("ssh-keygen")
def test_getting_a_skill_back_and_rebuilding(user, host):
    skill = add_skill(user.home / "skills", "garden/water-plants")
    user.run("sync", "--push")
    shutil.rmtree(skill.parent)
    assert "+ water-plants" in follow("docs/backup.md", "Getting a skill back")
    assert skill.exists()
    shutil.rmtree(user.home)
    shutil.rmtree(user.vault)
    said = follow("docs/backup.md", "Rebuilding a dead server")
    assert user.memory() == [*FOUR, "Owns a cat"] and skill.exists()
    shell("sh", "-c", re.search(r"\S*hermes-memory-sync\S* init .*", said)[0])
    assert len(user.jobs()) == 1 and git(host, "rev-parse", "HEAD") == user.head()
    assert "Owns a cat" in user.hermes("mem", "show")
