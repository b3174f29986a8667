"""Counts the words in a folder of text files, a task per file.

    jobowner run wordcount --input FOLDER

A word is a run of letters, and case is ignored. Given a text, it makes a task per line.
"""

import re
from collections import Counter
from pathlib import Path

WORD = re.compile(r"[^\W\d_]+")


def map(task):
    if not isinstance(task, Path):
        return Counter(WORD.findall(task.lower()))
    counts = Counter()
    with task.open(encoding="utf-8") as lines:
        for line in lines:
            counts.update(WORD.findall(line.lower()))
    return counts


def reduce(outputs):
    total = Counter()
    for counts in outputs:
        total.update(counts)
    return dict(total.most_common())
