"""Run one as `python -m benchmarks.NAME [case ...] [--quick]`, on Linux."""

import sys
from pathlib import Path

# They start their clusters as the tests do.
sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
