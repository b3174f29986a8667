"""The most memory that processes have held, by the kernel's own count, which misses no spike."""

import contextlib
import re
import threading
from collections import defaultdict
from pathlib import Path

import psutil


def peak_mb(process):
    """0 if it has ended."""
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text()):
            return int(found[1]) * 1024 / 1e6
    return 0.0


class Peaks:
    """Follows this process's descendants, since the count of one that has ended is gone."""

    def __init__(self):
        self.mb = defaultdict(float)  # by the module that the process runs
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._follow)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._over.set()
        self._thread.join()
        self._look()

    def _follow(self):
        while not self._over.wait(0.1):
            self._look()

    def _look(self):
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error, ValueError):
                argv = process.cmdline()
                module = argv[argv.index("-m") + 1]
                self.mb[module] = max(self.mb[module], peak_mb(process))
