"""Runs a command with its Nth write, fsync, rename, link, unlink or git call failing.

The faults are put into the standard library, and know nothing of the engine. An audit hook shows
that no call gets past them. A kill is a real one, of a forked copy of the test's process.
"""

import builtins
import errno
import gc
import os
import pickle
import random
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter

import pytest

from support.programs import call

KILLED = "killed"
NOW = int(time.time())
FULL_DISK = ["sh", "-c", "echo 'fatal: No space left on device' >&2; exit 128"]


def forked(work):
    """Run `work` in a copy of this process, which it may kill. Returns what `work` returned."""
    with tempfile.TemporaryFile() as answer:
        if not (child := os.fork()):
            gc.disable()  # It would copy every page of the parent's memory.
            try:
                answer.write(pickle.dumps(work()))
            except BaseException:
                answer.write(pickle.dumps(AssertionError(traceback.format_exc())))
            finally:
                answer.flush()
                os._exit(0)
        _, status = os.waitpid(child, 0)
        if os.WIFSIGNALED(status):
            return KILLED
        answer.seek(0)
        outcome = pickle.load(answer)
    if isinstance(outcome, AssertionError):
        raise outcome
    return outcome


class Faults:
    """Counts the calls. The Nth is a kill, or with `mode` "error" finds the disk full."""

    def __init__(self, patches, mode="", nth=0):
        self.patches, self.mode, self.nth, self.calls = patches, mode, nth, Counter()
        self.patch(os, "replace", "rename")
        self.patch(os, "link", "link")
        self.patch(os, "fsync", "fsync")
        self.patch(os, "unlink", "unlink", counts=os.path.exists)
        self.real_open, self.real_popen = builtins.open, subprocess.Popen
        patches.setattr(builtins, "open", self.open)
        patches.setattr(subprocess, "Popen", self.popen)

    def is_due(self, kind):
        self.calls[kind] += 1
        if self.calls.total() == self.nth and self.mode == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        return self.calls.total() == self.nth

    def patch(self, owner, name, kind, counts=lambda first: True):
        function = getattr(owner, name)

        def failing(first, *arguments, **options):
            if counts(first) and self.is_due(kind):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return function(first, *arguments, **options)

        self.patches.setattr(owner, name, failing)

    def open(self, path, mode="r", *arguments, **options):
        """A file that is being written fails when half of it is on the disk."""
        file = self.real_open(path, mode, *arguments, **options)
        if file.writable():
            write = file.write
            self.patch(file, "write", "write")
            write_or_fail = file.write

            def write_in_halves(data):
                write(data[: len(data) // 2])
                file.flush()
                write_or_fail(data[len(data) // 2 :])

            file.write = write_in_halves
        return file

    def popen(self, command, **options):
        fails = command[0] == "git" and self.is_due("git")
        return self.real_popen(FULL_DISK if fails else command, **options)


def run_with_fault(mode, nth, *command, seed=0):
    """Return the finished run, or KILLED."""

    def work():
        with pytest.MonkeyPatch.context() as patches:
            Faults(patches, mode, nth)
            # The same names and dates in every run, so that what two runs leave can be compared.
            patches.setattr(os, "urandom", random.Random(seed).randbytes)
            patches.setattr(time, "time", lambda: NOW)
            for role in ("AUTHOR", "COMMITTER"):
                patches.setenv(f"GIT_{role}_DATE", f"{NOW} +0000")
            return call(*command, code=None)

    return forked(work) if mode == "kill" else work()


def count_fault_points(*command):
    """Run the command whole. Fails if it changes the disk in a way that `Faults` does not reach."""

    def work():
        faults, audited = Faults(pytest.MonkeyPatch()), Counter()

        def audit(event, details):
            if event in ("os.rename", "os.link"):
                audited[event.removeprefix("os.")] += 1
            elif event == "os.remove" and os.path.exists(details[0]):
                audited["unlink"] += 1
            elif event == "subprocess.Popen" and os.path.basename(details[0]) == "git":
                audited["git"] += 1
            elif event == "open" and isinstance(details[0], (str, os.PathLike)):
                audited["write"] += bool(details[1] and details[2] & os.O_WRONLY)

        sys.addaudithook(audit)
        call(*command)
        return faults.calls, audited

    reached, audited = forked(work)
    assert reached["fsync"] >= reached["write"] > 0, reached
    assert reached["git"] > 0 or "rebuild" in command, reached  # That only reads the vault.
    assert reached == Counter(audited, fsync=reached["fsync"]), "a call got past the faults"
    return reached.total()
