"""Lets pipx and uv install the project in the scratch HOME, without a package index."""

import os
import shutil
import sys

from support.programs import PROJECT, git


def offer_only_local_packages(monkeypatch):
    """Point both installers at the wheels that `tests/run` has downloaded."""
    for name in list(os.environ):
        if name.startswith(("PIP_", "PIPX_", "UV_")):
            monkeypatch.delenv(name)
    wheels = PROJECT / ".venv/wheels"
    settings = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": wheels}
    settings |= {"UV_OFFLINE": 1, "UV_FIND_LINKS": wheels, "UV_PYTHON": sys.executable}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))


def copy_of_project(folder):
    """Return a new repository with the project's files as they are now, less the tests."""
    shutil.copytree(PROJECT, folder, ignore=shutil.ignore_patterns(".*", "tests", "__pycache__"))
    git(folder, "init")
    git(folder, "add", ".")
    git(folder, "commit", "-m", "All")
    return folder
