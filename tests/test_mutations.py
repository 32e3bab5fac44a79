"""Show that the tests can fail: take a safeguard out of a copy of the engine, and see it caught."""

import shutil
import sys

import pytest
from world import PROJECT, shell

LOCK = 'lock_file(path, "Hermes", HERMES_LOCK_WAIT)', "nullcontext()"
BACKUP = 'backup = back_up(path, old or b"")', "backup = path"
BASE = "merge(self.base, self.hermes, self.owner)", "merge([], self.hermes, self.owner)"
OVERWRITE = BASE[0], "merge(self.hermes, self.hermes, self.owner)"
MUTATIONS = {
    "no lock": (
        *LOCK,
        "test_concurrency.py::test_hermes_cannot_write_between_our_read_and_our_write",
    ),
    "no backup": (*BACKUP, "test_faults.py::test_every_fault_point[import-kill]"),
    "no merge base": (*BASE, "test_histories.py::test_the_promises_hold[0]"),
    "Hermes as the merge base": (*OVERWRITE, "test_histories.py::test_the_promises_hold[0]"),
}


@pytest.mark.parametrize("name", MUTATIONS)
def test_a_missing_safeguard_is_caught(world, name):
    old, new, test = MUTATIONS[name]
    copy = shutil.copytree(PROJECT, world.root / "copy", ignore=shutil.ignore_patterns(".*", "__*"))
    source = (copy / "hermes_memory_sync.py").read_text()
    assert source.count(old) == 1
    (copy / "hermes_memory_sync.py").write_text(source.replace(old, new))
    pytest_ = [sys.executable, "-m", "pytest", f"--basetemp={world.root / 'temp'}", "--tb=line"]
    output = shell(*pytest_, f"tests/{test}", cwd=copy, code=1).stdout
    assert "1 failed" in output and "assert" in output.lower()
