"""Submits jobs and collects their results."""

from typing import TYPE_CHECKING, Any

from jobowner.errors import Incomplete, JobFailed

if TYPE_CHECKING:
    from jobowner.client import Client
    from jobowner.job import Job
else:

    def __getattr__(name: str) -> Any:
        """Loaded on first use, so that commands which need no server start quickly."""
        if name not in ("Client", "Job"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from jobowner import client

        return getattr(client, name)


__all__ = ["Client", "Incomplete", "Job", "JobFailed"]
