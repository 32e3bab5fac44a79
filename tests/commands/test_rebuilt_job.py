"""A rebuilt server comes back as the machine that it was, with its job and its edited skills."""

import os
import shutil

import pytest
from support.household import Server, set_up_household
from support.programs import printed_command, shell
from support.releases import arguments_in
from support.world import FOUR, add_skill, add_whole_skill, tree

UBUNTU = "This machine runs Ubuntu"


def set_up(server):
    """Return all that `init` has set up."""
    [job] = server.jobs()
    parts = [
        sorted(path.name for path in server.home.glob(f"{f}/*")) for f in ("plugins", "skills")
    ]
    hook = "--defer-alerts" in (server.home / "config.yaml").read_text()
    wrapper = arguments_in(server.home / "scripts" / job["script"])
    return wrapper, job["schedule"]["display"], job["deliver"], hook, parts


def lose(server):
    for folder in (server.home, server.vault):
        shutil.rmtree(folder)
    server.vault.mkdir()
    server.git("clone", server.root / "remote.git", ".")


def test_the_printed_init_takes_the_old_machines_place_with_its_options(shared):
    server = Server(shared(set_up_household).root)
    server.but(profile="work").learn("Runs the payroll")
    server.learn(UBUNTU)
    server.run("sync")
    server.edit(f"\n{UBUNTU}", f" #local\n{UBUNTU}")
    options = "--all-profiles --warn-at 80 --chat --hook --agent-archive --deliver telegram:-1001"
    server.run("init", *options.split(), "--schedule", "every 2h")
    before = set_up(server)
    lose(server)
    said = server.run("rebuild", server.vault).stdout
    assert "takes the place of server" in said and "laptop" in said
    output = shell("sh", "-c", printed_command(said, "then run"), cwd="/").stdout
    assert set_up(server) == before and "lacks" not in output
    assert server.job() + server.laptop_job() + server.job() == ""
    assert server.laptop.memory() == FOUR and server.memory() == [*FOUR, UBUNTU]
    assert os.listdir(server.folder / "machines") == ["laptop"]


def test_a_local_entry_stays_so_if_the_new_home_takes_another_name(shared):
    server = Server(shared(set_up_household).root)
    server.edit("## Entry 4", "## Entry 4 #local")
    server.job()
    lose(server)
    server.run("rebuild")
    server.init("--share", "--pull", "--push", "--machine", "spare")
    server.laptop_job()
    assert server.memory() == FOUR and server.laptop.memory() == FOUR[:3]


def test_options_that_somebody_has_put_into_the_vault_are_not_printed(synced):
    synced.run("init", "--no-cron", "--two-way")
    index = synced.folder / "skills-index.md"
    planted = '"--two-way", "--vault=/tmp", "; rm -r ~", "--deliver=$(id)"'
    index.write_text(index.read_text().replace('"--two-way"', planted))
    line = printed_command(synced.but(home="new").run("rebuild").stdout, "then run")
    assert "Vault' --two-way --no-cron --hermes-home" in line


def test_what_waits_after_a_rebuild_is_told_in_plain_words(synced):
    synced.learn("wifi password: hunter2000")
    synced.run("init", "--no-cron", "--agent-archive")
    new = synced.but(home="new")
    new.run("rebuild", code=3)
    said = new.run("sync", "--two-way", code=3).stdout
    assert "as after a rebuild" in said and "revision" not in said and "home lacks" not in said


@pytest.fixture
def bundled(synced, monkeypatch):
    """Return a function with which Hermes installs its bundled skills in a home."""
    for name in ("deploy", "garden"):
        add_whole_skill(synced.root / "bundled", f"ops/{name}", name)
    monkeypatch.setenv("HERMES_BUNDLED_SKILLS", str(synced.root / "bundled"))

    def install(world):
        shell("python", "-m", "tools.skills_sync", env={"HERMES_HOME": world.home})
        return world.home / "skills/ops/deploy"

    return install


@pytest.mark.parametrize("file", ["SKILL.md", "references/api.md", "references/new.md"])
def test_an_edited_bundled_skill_is_copied_restored_and_rebuilt(synced, bundled, file):
    skill = bundled(synced)
    add_skill(skill, "scripts/__pycache__")
    synced.run("sync")
    assert not (synced.folder / "skills").exists()
    shutil.rmtree(skill / "scripts/__pycache__")
    with open(skill / file, "a") as text:
        text.write("Ask first.\n")
    edited = tree(skill)
    synced.run("sync")
    assert sorted(os.listdir(synced.folder / "skills")) == ["deploy", "deploy.md"]
    new = synced.but(home="new")
    rebuilt = bundled(new)
    new.run("rebuild")
    assert tree(rebuilt) == edited

    shutil.rmtree(skill)
    shutil.copytree(synced.root / "bundled/ops/deploy", skill)  # As `hermes skills reset` does.
    synced.run("sync")
    assert not (synced.folder / "skills").exists()
    synced.run("restore", "--skill", "deploy")
    assert tree(skill) == edited
