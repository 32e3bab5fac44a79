"""Runs one of our scripts with its Nth write, rename, fsync, unlink or git call failing.

Usage: faulty.py error|kill N sync|archive ARGUMENT...    Exits with UNREACHED if there is no Nth.
"""

import errno
import os
import runpy
import signal
import sys
from pathlib import Path

UNREACHED = 99


def main(mode, nth, program, *arguments):
    project = Path(__file__).resolve().parent.parent
    sys.path.insert(0, str(project))
    import hermes_memory_sync as engine

    calls = 0

    def due():
        nonlocal calls
        calls += 1
        if calls == int(nth) and mode == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        return calls == int(nth)

    def failing(function, counts=lambda *_: True):
        def call(*arguments, **options):
            if counts(*arguments) and due():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return function(*arguments, **options)

        return call

    def open_with_half_writes(path, mode="r", **options):
        file = open(path, mode, **options)  # noqa: SIM115
        write, rest = file.write, failing(file.write)

        def write_in_halves(data):
            write(data[: len(data) // 2])
            file.flush()
            rest(data[len(data) // 2 :])

        file.write = write_in_halves
        return file

    def run_or_fail(command, *arguments, run=engine.run_process, **options):
        if command[0] == "git" and due():
            return engine.Finished(128, b"", b"fatal: No space left on device")
        return run(command, *arguments, **options)

    os.replace, os.fsync = failing(os.replace), failing(os.fsync)
    Path.unlink = failing(Path.unlink, lambda path: path.exists())
    engine.open, engine.run_process = open_with_half_writes, run_or_fail
    script = runpy.run_path(str(project / "hermes-memory-archive.py"))
    code = (script["main"] if program == "archive" else engine.main)(arguments)
    return code if calls >= int(nth) else UNREACHED


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
