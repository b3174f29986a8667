"""Searches a keyspace for the word that has a given SHA-256, and stops at the first hit.

    jobowner run hashsearch sha256=HEX length:=5 alphabet=abcdef0123456789

The result is the word, or null if there is none.
"""

import hashlib
import itertools
import string

WORDS_PER_TASK = 500_000


def split(input):
    """Each task is a prefix, and stands for all the words that begin with it."""
    alphabet = input.get("alphabet", string.ascii_lowercase)
    length = int(input["length"])
    wanted = bytes.fromhex(input["sha256"])
    if len(wanted) != 32:
        raise ValueError("sha256 must have 64 hex digits")
    rest = max(n for n in range(length + 1) if len(alphabet) ** n <= WORDS_PER_TASK)
    for prefix in itertools.product(alphabet, repeat=length - rest):
        yield {"prefix": "".join(prefix), "rest": rest, "alphabet": alphabet, "wanted": wanted}


def map(task, ctx):
    prefix, wanted = task["prefix"], task["wanted"]
    for ending in itertools.product(task["alphabet"], repeat=task["rest"]):
        word = prefix + "".join(ending)
        if hashlib.sha256(word.encode()).digest() == wanted:
            ctx.finish()  # the other tasks are no longer needed
            return word
    return None


def reduce(outputs):
    return next((word for word in outputs if word is not None), None)
