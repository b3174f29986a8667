"""Runs a command in this checkout's own environment, which it makes on first use.

python dev.py pytest
python dev.py jobowner run packages/primes limit:=1000000
"""

import os
import shutil
import signal
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent
ENVIRONMENT = ROOT / ".venv"
PROGRAMS = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")


def prepare() -> None:
    # With the path, because an environment stops working when its folder is moved.
    wanted = os.fsencode(ROOT) + b"\n" + (ROOT / "pyproject.toml").read_bytes()
    installed = ENVIRONMENT / "installed-from"
    if installed.exists() and installed.read_bytes() == wanted:
        return
    print(f"Installing Idlegrid in {ENVIRONMENT} ...", file=sys.stderr, flush=True)
    pip = [str(PROGRAMS / "python"), "-m", "pip", "--disable-pip-version-check", "--quiet"]
    try:
        if not shutil.which("pip", path=PROGRAMS):
            venv.create(ENVIRONMENT, with_pip=True, symlinks=os.name != "nt")
        subprocess.run([*pip, "install", "-e", ".[test]"], cwd=ROOT, stdout=sys.stderr, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"Could not install: {error}\nMend that, delete {ENVIRONMENT} and try again.")
    installed.write_bytes(wanted)


def main(command: list[str]) -> int:
    if sys.version_info < (3, 11):  # noqa: UP036 (this runs before pip can say so)
        sys.exit("Idlegrid needs Python 3.11 or later.")
    if not command or command[0] in ("-h", "--help"):
        print(__doc__)
        return 0 if command else 2
    prepare()
    os.environ["VIRTUAL_ENV"] = str(ENVIRONMENT)
    os.environ["PATH"] = f"{PROGRAMS}{os.pathsep}{os.environ.get('PATH', '')}"
    program = shutil.which(command[0])
    if not program:
        sys.exit(f"There is no command {command[0]!r} in {PROGRAMS} or on PATH.")
    if os.name != "nt":
        os.execv(program, [program, *command[1:]])
    # Windows has no exec. The command gets Ctrl-C as well, and decides what it means.
    signal.signal(signal.SIGINT, lambda *_: None)
    return subprocess.call([program, *command[1:]])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
