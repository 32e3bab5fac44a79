#!/bin/sh
# Starts the engine from any folder, also through a symlink. Part of hermes-memory-sync.
#
# The engine is imported, not run, so that Python caches its bytecode. -I keeps the current folder,
# which may be a vault that others can write to, off the module path. A run is short, so it does
# without the garbage collector, and without tidying up its memory at the end.
exec python3 -I -S -c '
import gc, os, sys
gc.disable()
if sys.version_info < (3, 9):
    sys.exit("error: python3 is too old. Install Python 3.9 or later.")
del sys.argv[0]
sys.path.insert(0, os.path.dirname(os.path.realpath(sys.argv[0])))
from hermes_memory_sync import main
code = main()
for stream in filter(None, [sys.stdout, sys.stderr]):
    stream.flush()
os._exit(code)
' "$0" "$@"
