"""Files named by the hash of their contents.

A blob is read-only and carries one fixed modification time, its seal. Tasks get hard links to
blobs, so a task that writes to its input breaks the seal, and the blob then counts as missing.
"""

import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated

import msgspec

from idlegrid import disk, limits, system

TREE = ".tree"
_SEAL_S = 1_000_000_000


class Entry(msgspec.Struct, array_like=True):
    """A line in the listing of a folder."""

    path: str
    blob: Annotated[str, msgspec.Meta(pattern=r"^([0-9a-f]{64})?\Z")]  # empty for a folder
    hidden: bool


def parse_tree(listing: bytes) -> list[Entry]:
    bounded = Annotated[list[Entry], msgspec.Meta(max_length=limits.FOLDER_FILES)]
    entries: list[Entry] = msgspec.msgpack.decode(listing, type=bounded)
    return entries


def hash_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def hash_file(path: Path | str) -> str:
    with open(path, "rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def seal(path: Path | str) -> None:
    os.utime(path, (time.time(), _SEAL_S))
    os.chmod(path, 0o555)


def is_sealed(path: Path | str) -> bool:
    try:
        return os.stat(path).st_mtime == _SEAL_S
    except OSError:
        return False


class Blobs:
    def __init__(self, root: Path, *, durable: bool = False) -> None:
        self.root = root
        self.durable = durable
        self.drafts = root / "drafts"
        self.drafts.mkdir(parents=True, exist_ok=True)

    def path(self, name: str) -> str:
        return os.path.join(self.root, name)

    def has(self, name: str) -> bool:
        return is_sealed(self.path(name))

    def touch(self, name: str) -> bool:
        """Like `has`, and notes the use, which keeps the blob from being evicted."""
        if not self.has(name):
            return False
        with contextlib.suppress(OSError):
            os.utime(self.path(name), (time.time(), _SEAL_S))
        return True

    def was_used_since(self, name: str, moment: float) -> bool:
        try:
            return os.stat(self.path(name)).st_atime > moment
        except OSError:
            return True

    def read(self, name: str) -> bytes:
        with open(self.path(name), "rb") as file:
            if os.fstat(file.fileno()).st_size > limits.VALUE_BYTES:
                raise ValueError("it is larger than a value may be")
            return file.read()

    def children(self, name: str) -> list[str]:
        """The blobs in a folder. A listing that is unreadable is refused by whoever decodes it."""
        if not name.endswith(TREE):
            return []
        try:
            return [entry.blob for entry in parse_tree(self.read(name)) if entry.blob]
        except (OSError, ValueError, msgspec.DecodeError):
            return []

    def closure(self, names: Iterable[str]) -> set[str]:
        return {each for name in names for each in (name, *self.children(name))}

    def add_bytes(self, data: bytes, ending: str = "") -> str:
        name = hash_bytes(data) + ending
        if not self.touch(name):
            draft = self.new_draft()
            draft.write_bytes(data)
            self.adopt(draft, name)
        return name

    def add_file(self, path: Path) -> str:
        # The copy is what gets hashed, in case the original is still being written.
        draft = self.new_draft()
        try:
            shutil.copyfile(path, draft)
            name = hash_file(draft)
            self.adopt(draft, name)
        finally:
            disk.remove(draft)
        return name

    def new_draft(self) -> Path:
        return self.drafts / os.urandom(8).hex()

    def adopt(self, draft: Path, name: str) -> None:
        """Makes a blob of a draft whose hash is known to be `name`."""
        if self.touch(name):
            return disk.remove(draft)
        if self.durable:
            with open(draft, "r+b") as file:
                os.utime(draft, (time.time(), _SEAL_S))
                os.fsync(file.fileno())
        seal(draft)
        try:
            if not self.has(name):
                disk.remove(self.path(name))
                os.rename(draft, self.path(name))
        except OSError:
            if not self.has(name):  # else another process has just stored the same
                disk.replace(draft, self.path(name))
        disk.remove(draft)
        if self.durable:
            system.sync_folder(self.root)

    def scan(self) -> Iterator[tuple[str, os.stat_result]]:
        """Every blob and draft, by its path below the root."""
        for folder in ("", self.drafts.name):
            with os.scandir(self.root / folder) as found:
                for entry in found:
                    with contextlib.suppress(OSError):
                        if entry.is_file():
                            yield os.path.join(folder, entry.name), os.stat(entry)
