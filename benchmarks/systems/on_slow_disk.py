"""Idlegrid, with 5 ms added to each commit."""

import sys

from benchmarks.systems import on_idlegrid


def start(notes):
    return on_idlegrid.start(notes, [sys.executable, "-m", "benchmarks.slow_disk"])
