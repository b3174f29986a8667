"""Counts the primes below a limit, with a sieve that is cut into segments.

jobowner run primes limit:=10000000
"""

from math import isqrt


def split(input):
    """Runs on the server, and yields the tasks."""
    limit = int(input["limit"])
    segment = min(max(limit // 64, 1000), 20_000_000)
    for start in range(2, limit, segment):
        yield start, min(start + segment, limit)


def map(task):
    """Runs on a node, once for each task, and returns its output."""
    start, stop = task
    return sieve(start, stop).count(1)


def reduce(outputs):
    """Runs on the server, and turns the outputs into the result."""
    return sum(outputs)


def sieve(start, stop):
    """A byte for each number from start (2 or more) up to stop: 1 for a prime, 0 for the rest."""
    flags = bytearray([1]) * (stop - start)
    root = isqrt(stop - 1)
    for factor, is_prime in enumerate(sieve(2, root + 1) if root >= 2 else b"", 2):
        if is_prime:
            first = max(factor * factor - start, -start % factor)
            flags[first::factor] = bytes(len(range(first, len(flags), factor)))
    return flags
