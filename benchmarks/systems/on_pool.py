"""multiprocessing.Pool, the reference: one machine, no encryption, no disk."""

import contextlib
import functools
import multiprocessing


@contextlib.contextmanager
def start(notes):
    with multiprocessing.Pool(2) as pool:
        yield functools.partial(pool.map, chunksize=1)
