"""Keeps an installed daemon running, where the system will not.

It must not import zmq, which can abort a process when security software cuts a connection. Its
order is a file in the daemon's folder; when that goes, it stops the daemon and ends.
"""

import json
import logging
import os
import sys
import threading
import time
from collections import deque
from pathlib import Path

from idlegrid import disk, logs, system

_ORDER, _LOCK = "restarter.json", "restarter.lock"
_LOOK_S = 0.5
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 1.0, 60.0
_GRACE_S = 10.0


def order(folder: Path, argv: list[str]) -> None:
    disk.write_whole(folder / _ORDER, json.dumps(argv).encode())


def has_order(folder: Path) -> bool:
    return os.path.exists(folder / _ORDER)


def dismiss(folder: Path) -> None:
    """Returns once the restarter and its daemon have ended."""
    if has_order(folder):
        (folder / _ORDER).unlink()
        give_up_at = time.monotonic() + 2 * _GRACE_S
        while not (held := system.lock(folder / _LOCK)) and time.monotonic() < give_up_at:
            time.sleep(0.05)
        if held:
            held.close()


def _run_once(folder: Path, argv: list[str]) -> int | None:
    """The daemon's exit status, or None if it had to be killed."""
    last_lines: deque[bytes] = deque(maxlen=20)
    read_end, write_end = os.pipe()
    with open(read_end, "rb") as said:
        with open(write_end, "wb") as output:
            daemon = system.Contained(argv, output=output)
        listener = threading.Thread(target=lambda: last_lines.extend(said), daemon=True)
        listener.start()
        while daemon.poll() is None and has_order(folder):
            time.sleep(_LOOK_S)
        if daemon.poll() is None:
            (folder / "stop").touch()
            listener.join(_GRACE_S)
        status = daemon.poll()
        daemon.kill()
        listener.join()
    if status:
        ending = b"".join(last_lines).decode(errors="replace").strip()
        logging.error("The daemon %s. Its last words:\n%s", system.describe_exit(status), ending)
    return status


def main(folder: Path) -> None:
    system.no_crash_dialogs()
    # A second logon of the same user starts a second restarter.
    if not has_order(folder) or not (held := system.lock(folder / _LOCK)):
        return
    with held:
        logs.start(folder / "restarter.log")
        argv = json.loads((folder / _ORDER).read_bytes())
        pause_s = _FIRST_PAUSE_S
        while has_order(folder):
            began = time.monotonic()
            if _run_once(folder, argv) == 0:
                break
            if time.monotonic() - began > _LONGEST_PAUSE_S:
                pause_s = _FIRST_PAUSE_S
            again_at = time.monotonic() + pause_s
            while time.monotonic() < again_at and has_order(folder):
                time.sleep(_LOOK_S)
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
        logging.shutdown()  # before the lock goes, so that the folder can be removed at once


if __name__ == "__main__":
    main(Path(sys.argv[1]))
