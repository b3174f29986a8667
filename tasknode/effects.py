"""What the node's core asks its loop to do."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from idlegrid.runner.protocol import Note

if TYPE_CHECKING:
    from tasknode.core import Runner


@dataclass(slots=True)
class Spawn:
    runner: "Runner"
    lanes: int


@dataclass(slots=True)
class Tell:
    runner: "Runner"
    note: Note


@dataclass(slots=True)
class Limit:
    """The lane is to start no task from `stop` on."""

    runner: "Runner"
    lane: int
    stop: int


@dataclass(slots=True)
class Kill:
    runner: "Runner"


@dataclass(slots=True)
class FetchFiles:
    batch: bytes
    names: set[str]


@dataclass(slots=True)
class Unneeded:
    batch: bytes


Effect = Spawn | Tell | Limit | Kill | FetchFiles | Unneeded
