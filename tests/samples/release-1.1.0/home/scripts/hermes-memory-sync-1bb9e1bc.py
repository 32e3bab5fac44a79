#!/usr/bin/env python3
"""Syncs one vault for cron. Part of hermes-memory-sync: `init` writes this file."""

import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))
os.environ["HERMES_REAL_HOME"] = '/tmp/hermes-memory-sync-release-1.1.0'
ARGUMENTS = [
    'sync',
    '--quiet',
    '--hermes-home=/tmp/hermes-memory-sync-release-1.1.0/.hermes',
    '--all-profiles',
    '--vault=/tmp/hermes-memory-sync-release-1.1.0/Notes',
    '--folder=_hermes',
    '--share',
    '--warn-at=85',
]

# This leaves its alerts to the sync, which runs whatever becomes of it.
import subprocess

ARCHIVE = os.path.join(sys.path[0], "hermes-memory-archive.py")
PLACE = [word for word in ARGUMENTS if word.startswith(('--hermes-home', '--all-profiles', '--vault', '--folder'))]
subprocess.run([sys.executable, ARCHIVE, "rescue", "--defer-alerts", *PLACE], capture_output=True)

from hermes_memory_sync import main

sys.exit(main(ARGUMENTS))
