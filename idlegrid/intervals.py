"""Sets of task indexes, held as ranges so that ten million tasks cost what ten do."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

Span = tuple[int, int]  # [start, stop)


class Intervals:
    __slots__ = ("_edges", "_size")

    def __init__(self, spans: Iterable[Span] = ()) -> None:
        self._edges: list[int] = []  # start, stop, start, stop, ...
        self._size = 0
        for start, stop in spans:
            self.add(start, stop)

    def __len__(self) -> int:
        return self._size

    def __contains__(self, index: int) -> bool:
        return bisect_right(self._edges, index) % 2 == 1

    def __iter__(self) -> Iterator[Span]:
        return zip(self._edges[::2], self._edges[1::2], strict=True)

    def __repr__(self) -> str:
        return f"Intervals({list(self)})"

    def first(self) -> Span:
        return self._edges[0], self._edges[1]

    def within(self, start: int, stop: int) -> list[Span]:
        """The parts of [start, stop) that are in the set."""
        return self._parts(start, stop, 1)

    def gaps(self, start: int, stop: int) -> list[Span]:
        """The parts of [start, stop) that are not."""
        return self._parts(start, stop, 0)

    def add(self, start: int, stop: int) -> None:
        self._size += self._paint(start, stop, 0)

    def remove(self, start: int, stop: int) -> None:
        self._size -= self._paint(start, stop, 1)

    def _parts(self, start: int, stop: int, parity: int) -> list[Span]:
        if start >= stop:
            return []
        low, high = bisect_right(self._edges, start), bisect_left(self._edges, stop)
        if low == high:
            return [(start, stop)] if low % 2 == parity else []
        cuts = [start, *self._edges[low:high], stop]
        return [(cuts[at], cuts[at + 1]) for at in range((low + parity) % 2, len(cuts) - 1, 2)]

    def _paint(self, start: int, stop: int, parity: int) -> int:
        changed = 0
        for low, high in self._parts(start, stop, parity):
            changed += high - low
        if changed:
            low, high = bisect_left(self._edges, start), bisect_right(self._edges, stop)
            self._edges[low:high] = [start] * (low % 2 == parity) + [stop] * (high % 2 == parity)
        return changed
