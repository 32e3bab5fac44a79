#!/usr/bin/env python3
"""Starts the engine. Part of hermes-memory-sync: `init` writes this file."""

import os
import sys

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))
ARGUMENTS = sys.argv[1:]

from hermes_memory_sync import main

sys.exit(main(ARGUMENTS))
