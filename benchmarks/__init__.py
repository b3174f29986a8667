"""Run one as `python -m benchmarks.NAME [case ...] [--quick]`, on Linux."""
