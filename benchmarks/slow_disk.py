"""The jobserver command, with every commit as slow as on a desktop's disk."""

import time

from jobserver.cli import main
from jobserver.store.database import Database

ADDED_S = 0.005
_commit = Database.commit


def _slow_commit(database):
    before = database.commits
    _commit(database)
    if database.commits > before:  # otherwise there was nothing to write
        began = time.perf_counter()
        time.sleep(ADDED_S)
        database.commit_s += time.perf_counter() - began


if __name__ == "__main__":
    Database.commit = _slow_commit
    main()
