"""The ways to install: one copied file, a wheel, a git URL."""

import glob
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support.chats import chatting
from support.depth import slow
from support.programs import (
    PROJECT,
    git,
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
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_package_works(synced, source):
    clone, target = synced.root / "clone", synced.root / "installed"
    shutil.copytree(PROJECT, clone, ignore=shutil.ignore_patterns(".*", "tests", "__pycache__"))
    git(clone, "init")
    git(clone, "add", ".")
    git(clone, "commit", "-m", "all")
    pip, offline = [sys.executable, "-m", "pip"], ["--no-index", "--no-build-isolation"]
    if source == "wheel":
        shell(*pip, "wheel", *offline, clone)
    package = next(Path().glob("*.whl")) if source == "wheel" else f"git+file://{clone}"
    shell(*pip, "install", *offline, "--ignore-installed", "--prefix", target, package)
    shutil.rmtree(clone)
    env = {"PYTHONPATH": next(target.glob("lib/*/site-packages"))}
    synced.learn("Owns a cat")
    shell(target / "bin/hermes-memory-sync", "sync", env=env)
    assert "Owns a cat" in synced.entries()
    output = shell(target / "bin/hermes-memory-archive", "archive", "USER", "cat", env=env).stdout
    assert printed_command(output, "To undo").startswith(f"{target}/bin/hermes-memory-sync ")
    shell(target / "bin/hermes-memory-sync", "init", "--no-cron", env=env)
    with chatting(synced) as chat:
        chat.turn("Keeps bees. " * 120)
    assert "rescued 1 fact" in shell(target / "bin/hermes-memory-archive", "rescue", env=env).stdout
    assert (
        "MEMORY is 58% full"
        in shell(target / "bin/hermes-memory-sync", "demo", "d", env=env).stdout
    )
    shell(synced.home / "scripts/hermes-memory-sync.sh", "status")
    assert "Owns a cat" in shell(synced.home / "scripts/hermes-memory-archive.py", "list").stdout
