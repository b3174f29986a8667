"""A server and a node with default settings, through the Python client."""

import contextlib

from benchmarks.harness import counters, grid
from benchmarks.tasks import work


@contextlib.contextmanager
def start(notes, server_command=None):
    with grid("node", slots=2, command=server_command) as cluster:
        call = cluster.client.call
        yield lambda function, tasks: call(f"{work.__file__}:{function.__name__}", tasks)
        counted = counters(cluster)
        notes["commit_ms"] = 1000 * counted["commit_s"] / counted["commits"]
