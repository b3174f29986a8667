"""One module per system. Its `start(notes)` brings up two slots and gives a `map` function."""

import socket

PEERS = ("ray", "dask", "parsl", "celery")


def has_only_loopback():
    return [name for _, name in socket.if_nameindex()] == ["lo"]
