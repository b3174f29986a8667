"""Dask's futures, on two worker processes."""

import contextlib

from distributed import Client


@contextlib.contextmanager
def start(notes):
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as dask:
        yield lambda function, tasks: dask.gather(dask.map(function, tasks, pure=False))
