"""Ways to run our two programs, and others."""

import contextlib
import functools
import importlib.util
import io
import os
import pty
import py_compile
import re
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

import hermes_memory_sync as engine

PROJECT = Path(__file__).resolve().parents[2]
SYNC = PROJECT / "hermes-memory-sync.sh"
ARCHIVE = PROJECT / "hermes-memory-archive.py"
archive_script = runpy.run_path(str(ARCHIVE))
MAINS = {SYNC: engine.main, ARCHIVE: archive_script["main"]}


def needs(program):
    """Skip without the program, except in CI, which installs it."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    missing = not shutil.which(program, path=path) and not os.environ.get("CI")
    return pytest.mark.skipif(missing, reason=f"{program} is not installed")


def checked(done, code):
    """Return a finished run. `code` is the exit code that it must have, or None for any."""
    assert "Traceback" not in done.stderr and "stopped by" not in done.stderr, done.stderr
    assert code in (None, done.returncode), f"{done.args}\n{done.stdout}{done.stderr}"
    return done


def environment(changes):
    return {**os.environ, **{key: str(value) for key, value in (changes or {}).items()}}


@functools.cache
def engine_bytecode():
    with tempfile.TemporaryDirectory() as folder:
        by_hash = py_compile.PycInvalidationMode.CHECKED_HASH
        compiled = py_compile.compile(engine.__file__, f"{folder}/pyc", invalidation_mode=by_hash)
        return Path(compiled).read_bytes()


def spare_compiling():
    """Give each installed copy of the engine the bytecode that its first run would have cached.

    Python checks that against the copy's hash, so it ignores it if the copy is another.
    """
    for copy in Path.home().glob("*/scripts/hermes_memory_sync.py"):
        if not (cached := Path(importlib.util.cache_from_source(copy))).parent.exists():
            cached.parent.mkdir()
            cached.write_bytes(engine_bytecode())


def shell(*command, code=0, env=None, **options):
    """Start any program."""
    words, env = [str(word) for word in command], environment(env)
    if words[0] in (sys.executable, "hermes"):
        spare_compiling()
    return checked(subprocess.run(words, capture_output=True, text=True, env=env, **options), code)


@contextlib.contextmanager
def typing(answer):
    """Yield a terminal for a program's stdin, on which the answer has been typed."""
    keyboard, terminal = pty.openpty()
    os.write(keyboard, answer.encode())
    yield terminal
    os.close(keyboard)
    os.close(terminal)


def call(program, *arguments, code=0, env=None):
    """Like `shell` for one of our programs, without the wait for Python to start and import it."""
    words = [str(word) for word in arguments]
    streams = output, errors = [io.TextIOWrapper(io.BytesIO(), "utf-8") for _ in range(2)]
    with contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(output))
        stack.enter_context(contextlib.redirect_stderr(errors))
        stack.enter_context(mock.patch.object(sys, "argv", [str(program), *words]))
        if env:
            stack.enter_context(mock.patch.dict(os.environ, environment(env)))
        exit_code = MAINS[program]()
    texts = [stream.detach().getvalue().decode() for stream in streams]
    return checked(subprocess.CompletedProcess(words, exit_code, *texts), code)


def git(folder, *arguments, **options):
    identity = ["-c", "user.name=Owner", "-c", "user.email=owner@example.invalid"]
    return shell("git", "-C", folder, *identity, *arguments, **options).stdout.strip()


def printed_command(output, label):
    return re.search(rf"{label}:? *\n? *(\S*hermes-memory-.*)", output)[1]


def rewrite(world, output, code=0):
    """Run the command for git's history that `forget` or a stopped pull has printed."""
    return shell("sh", "-c", f"{printed_command(output, 'run')} --yes", code=code).stdout


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path
