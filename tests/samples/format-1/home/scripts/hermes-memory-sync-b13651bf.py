#!/usr/bin/env python3
"""Syncs one vault for cron. Part of hermes-memory-sync: `init` writes this file."""

import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))
os.environ["HERMES_REAL_HOME"] = '/tmp/hermes-memory-sync-format-1'
ARGUMENTS = [
    'sync',
    '--quiet',
    '--hermes-home=/tmp/hermes-memory-sync-format-1/.hermes',
    '--all-profiles',
    '--vault=/tmp/hermes-memory-sync-format-1/Notes',
    '--folder=_hermes',
    '--two-way',
    '--warn-at=85',
]

from hermes_memory_sync import main

sys.exit(main(ARGUMENTS))
