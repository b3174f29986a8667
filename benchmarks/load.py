"""Load from wrk, with every reply on record."""

import contextlib
import json
import re
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import percentile

UNPACED = 1e9


@dataclass
class Reply:
    status: int
    seconds: float
    marks: int


class Load:
    """Posts `bodies` in turn, at up to `rate` a second, for as long as the `with` block lasts.

    With `once`, each body is resent under its own Idempotency-Key until it is accepted, and then
    no more. `marker` is a Lua pattern to count in each reply.
    """

    def __init__(self, url, token, bodies, connections, rate=UNPACED, marker="^", once=False):
        assert url.startswith("http://127.0.0.1:")
        self._stack = contextlib.ExitStack()
        folder = Path(self._stack.enter_context(tempfile.TemporaryDirectory()))
        (folder / "bodies").write_text("".join(f"{json.dumps(body)}\n" for body in bodies))
        self._log = folder / "replies"
        argv = ["wrk", f"-t{connections}", f"-c{connections}", "-d20m", "--timeout=40s"]
        argv += ["-s", Path(__file__).with_suffix(".lua"), "-H", f"Authorization: Bearer {token}"]
        argv += [url, "--", folder / "bodies", connections, rate, "once" if once else "on", marker]
        with open(self._log, "wb") as output:
            self._wrk = subprocess.Popen([str(word) for word in argv], stdout=output)
        self._began = time.perf_counter()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._stack:
            self._wrk.send_signal(signal.SIGINT)
            self._wrk.wait()
            self.seconds = time.perf_counter() - self._began
            log = self._log.read_text()
        lines = re.findall(r"reply (\d+) (\S+) (\d+)", log)
        self.replies = [
            Reply(int(status), float(took), int(marks)) for status, took, marks in lines
        ]
        self.failed_at = [float(at) for at in re.findall(r"failed (\S+)", log)]  # time.monotonic()
        self.broken = int(re.search(r"broken (\d+)", log)[1])  # connections, with no reply

    def count(self, status):
        """How many replies have had this status so far."""
        return self._log.read_bytes().count(b"reply %d " % status)

    def run(self, seconds):
        with self:
            time.sleep(seconds)
        return self

    @property
    def per_second(self):
        return len(self.replies) / self.seconds

    @property
    def errors(self):
        """Requests that were not answered with 200 and the marker."""
        return self.broken + sum(reply.status != 200 or not reply.marks for reply in self.replies)

    def percentile_ms(self, percent):
        return 1000 * percentile([reply.seconds for reply in self.replies], percent)
