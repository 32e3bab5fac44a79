"""The ways to install: one copied file, or pipx or uv with a clone, a wheel or a git URL."""

import glob
import shutil
import subprocess

import pytest
from support.chats import chatting
from support.depth import slow
from support.packages import copy_of_project, offer_only_local_packages
from support.programs import (
    PROJECT,
    printed_command,
    shell,
)


def find_python(version, environment):
    pyenv = glob.glob(f"{environment.get('HOME')}/.pyenv/versions/{version}.*/bin/python")
    for python in filter(None, [*pyenv, shutil.which(f"python{version}")]):
        if subprocess.run([python, "-V"], capture_output=True).returncode == 0:
            return python
    return pytest.skip(f"Python {version} is not installed")


@pytest.mark.parametrize("version", ["3.9", "3.13"])
def test_the_engine_works_alone(synced, version, outer_environment):
    alone = [
        find_python(version, outer_environment),
        shutil.copy(PROJECT / "hermes_memory_sync.py", "."),
    ]
    synced.append("Owns a cat")
    for line in ("demo try", "import", "init --no-cron", "log --since 2020-01-01", "restore -h"):
        shell(*alone, *line.split())
    assert synced.memory()[-1] == "Owns a cat"
    assert "scanner blocks no entry" in shell(*alone, "doctor", "--verbose", code=3).stdout
    shell(
        alone[0], shutil.copy(PROJECT / "hermes-memory-archive.py", "."), "archive", "USER", "cat"
    )
    assert "Owns a cat" not in synced.memory()


def test_a_stray_file_among_profiles_or_machines_is_skipped_on_python_3_9(trio, outer_environment):
    server, laptop, _ = trio
    for folder in ("profiles", "machines", "machines/laptop/profiles"):
        (server.vault / "_hermes" / folder).mkdir(exist_ok=True)
        for name in (".DS_Store", "notes"):
            (server.vault / "_hermes" / folder / name).touch()
    laptop.learn("Owns a cat")
    start = [find_python("3.9", outer_environment), PROJECT / "hermes_memory_sync.py"]
    for home in (laptop, server, server.but(home="new")):
        shell(*start, "sync", "--share", *home.options)
        assert "Owns a cat" in home.memory()


@slow
@pytest.mark.parametrize("source", ["folder", "wheel", "git"])
@pytest.mark.parametrize("installer", ["pipx install", "uv tool install"])
def test_an_installed_tool_works_without_its_clone(synced, monkeypatch, installer, source):
    offer_only_local_packages(monkeypatch)
    clone = copy_of_project(synced.root / "clone")
    if source == "wheel":
        shell("uv", "build", "--out-dir", synced.root, clone)  # By way of the source archive.
    packages = {"folder": ".", "wheel": next(synced.root.glob("*.whl"), "")}
    shell(*installer.split(), packages.get(source, f"git+file://localhost{clone}"), cwd=clone)
    shutil.rmtree(clone)
    sync, archive = (synced.root / f".local/bin/hermes-memory-{n}" for n in ("sync", "archive"))

    shell(sync, "init", "--chat")
    with chatting(synced) as chat:
        chat.turn(refused := "Keeps bees. " * 119 + "And hens.")
    synced.learn("Owns a cat")
    job, said = synced.fire(synced.jobs()[0])
    assert job["last_status"] == "ok" and "1 fact was refused. To make room, send /mem" in said
    assert "Owns a cat" in synced.entries() and synced.archived() == [refused]
    assert "Owns a cat" in synced.hermes("mem", "show")
    undo = printed_command(shell(archive, "archive", "USER", "cat").stdout, "To undo")
    assert undo.startswith(f"{sync} ") and "Owns a cat" in shell("sh", "-c", undo).stdout
    assert "MEMORY is 58% full" in shell(sync, "demo", "try").stdout

    shell(*installer.replace("install", "uninstall").split(), "hermes-memory-sync")
    synced.learn("Owns a dog")
    synced.fire(job)
    assert "Owns a dog" in synced.entries() and not sync.exists()
    shell(synced.home / "scripts/hermes-memory-sync.sh", "init", "--remove", "--yes")
    assert synced.jobs() == []
