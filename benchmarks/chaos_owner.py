"""The client that benchmarks.chaos torments: `python -m benchmarks.chaos_owner HOME PACKAGE`.

It runs jobs of several shapes until HOME/stop exists. Its journal is all that survives a kill,
and tells the next one which jobs to collect.
"""

import hashlib
import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from jobowner import Client

PACKAGE = """
    import hashlib, time

    def split(input):
        return ((input["seed"], index, input["task_s"], input["data"], input["bytes"])
                for index in range(input["tasks"]))

    def map(task):
        seed, index, seconds, data, size = task
        time.sleep(seconds)
        return (b"%d %d " % (seed, index) + data.read_bytes()[-16:]).ljust(size)

    def reduce(outputs):
        digest = hashlib.sha256()
        for output in outputs:
            digest.update(output)
        return digest.hexdigest()
"""
# Tasks, the seconds that each takes, and the bytes in its output.
_SHAPES = [(4, 0, 50), (2000, 0, 50), (300, 0.003, 1000), (12, 0.2, 50), (8, 0.01, 300_000)]


def _data(seed):
    return random.Random(seed).randbytes(200_000)


def _expected(seed, shape):
    tasks, _, size = _SHAPES[shape]
    tail = _data(seed)[-16:]
    outputs = ((b"%d %d " % (seed, index) + tail).ljust(size) for index in range(tasks))
    return hashlib.sha256(b"".join(outputs)).hexdigest()


def journal(home):
    """The latest entry of each job."""
    path = home / "journal"
    lines = path.read_text().splitlines() if path.exists() else []
    return {entry["id"]: entry for entry in map(json.loads, lines)}


def _note(home, entry):
    with open(home / "journal", "a") as file:
        file.write(json.dumps(entry) + "\n")


def _collect(grid, entry):
    try:
        result = grid.job(entry["id"]).result()
        is_right = result == _expected(entry["seed"], entry["shape"])
        verdict = "right" if is_right else f"wrong result {result}"
    except Exception as error:
        verdict = f"{type(error).__name__}: {error}"
    _note(grid.home, entry | {"verdict": verdict})


def _keep_submitting(grid, package, shape):
    tasks, task_s, size = _SHAPES[shape]
    data = grid.home / f"data{shape}"
    while not (grid.home / "stop").exists():
        seed = random.getrandbits(32)
        data.write_bytes(_data(seed))
        input = {"seed": seed, "tasks": tasks, "task_s": task_s, "data": data, "bytes": size}
        entry = {"id": grid.submit(package, input).id, "seed": seed, "shape": shape}
        _note(grid.home, entry)
        _collect(grid, entry)
        time.sleep(0.1)  # or the smallest jobs would crowd out the rest


def main(home, package):
    promised = [entry for entry in journal(home).values() if "verdict" not in entry]
    with Client(home) as grid, ThreadPoolExecutor(100) as threads:
        work = [threads.submit(_collect, grid, entry) for entry in promised]
        work += [threads.submit(_keep_submitting, grid, package, n) for n in range(len(_SHAPES))]
        for each in work:
            each.result()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
