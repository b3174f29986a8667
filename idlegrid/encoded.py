"""Values as the daemons see them: opaque bytes, and the names of the blobs they refer to."""

from typing import Annotated

from msgspec import Meta, Struct

# A SHA-256. The ending marks the listing of a folder, which names further blobs.
BlobName = Annotated[str, Meta(pattern=r"^[0-9a-f]{64}(\.tree)?\Z")]
Count = Annotated[int, Meta(ge=0, le=2**53)]
Seconds = Annotated[float, Meta(ge=0, le=1e10)]


class Value(Struct, omit_defaults=True):
    data: bytes
    files: list[BlobName] = []


class Values(Struct, omit_defaults=True):
    """The tasks, or the outputs, of consecutive task indexes."""

    start: Count
    items: list[bytes]
    files: dict[Count, list[BlobName]] = {}  # by task index

    @property
    def stop(self) -> int:
        return self.start + len(self.items)

    def blob_names(self) -> set[str]:
        return set().union(*self.files.values())

    def at(self, index: int) -> Value:
        return Value(self.items[index - self.start], self.files.get(index, []))

    def cut(self, start: int, stop: int) -> "Values":
        """The part that lies within [start, stop)."""
        if start <= self.start and self.stop <= stop:
            return self
        start = max(start, self.start)
        return Values(
            start,
            self.items[start - self.start : max(stop - self.start, 0)],
            {index: names for index, names in self.files.items() if start <= index < stop},
        )
