"""What an admin can see and do, from Python. A job is an id, a unique prefix or `last`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal, Self

import msgspec

from idlegrid import asks, login, views
from idlegrid import home as homes
from idlegrid.connection import Connection
from idlegrid.errors import UsageError


def _check_names(*names: str | None) -> None:
    """The server would refuse these too, in words that are meant for a programmer."""
    for name in names:
        try:
            msgspec.convert(name, asks.Name | None)
        except msgspec.ValidationError:
            raise UsageError(f"{name!r} is not a name: 1 to 100 printable characters.") from None


class Admin:
    """A connection under the admin login of a home. Raises the errors of `idlegrid.errors`."""

    def __init__(self, home: Path | str | None = None, *, patience_s: float = 5.0) -> None:
        stored = login.require(homes.locate(home), "admin")
        self._connection = Connection(stored, patience_s=patience_s)
        self._ask = self._connection.ask

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def overview(self, history_after: float | None = None) -> views.Overview:
        return self._ask(asks.GetOverview(history_after))

    def dashboard_link(self) -> str:
        return self._ask(asks.DashboardLink())

    # Members

    def invite(
        self,
        role: views.Role,
        *,
        name: str | None = None,
        uses: int = 1,
        expires_s: float = 7 * 86400.0,
        tags: Iterable[str] = (),
        addresses: Iterable[str] = (),
    ) -> str:
        tags = list(tags)
        _check_names(name, *tags)
        if expires_s <= 0:
            raise UsageError("An invitation has to expire after some time, such as 7d.")
        return self._ask(asks.Invite(role, name, uses, expires_s, tags, [*addresses]))

    def create_token(self, name: str, packages: Iterable[str], token: str | None = None) -> str:
        """`token` is one from another server, for a load balancer in front of both."""
        _check_names(name)
        if token is not None and len(token) < 32:
            raise UsageError("That is not a whole token, as `adminclient token create` prints it.")
        return self._ask(asks.CreateToken(name, [*packages], token))

    def members(self) -> list[views.MemberView]:
        return self._ask(asks.Members())

    def revoke(self, name: str) -> None:
        self._ask(asks.Revoke(name))

    # Nodes

    def nodes(self) -> list[views.NodeView]:
        return self._ask(asks.Nodes())

    def node(self, name: str) -> views.NodeView:
        _check_names(name)
        return self._ask(asks.Nodes(name))[0]

    def drain(self, name: str, drain: bool = True) -> None:
        self._ask(asks.Drain(name, drain))

    def tag(self, name: str, tags: Iterable[str]) -> None:
        tags = list(tags)
        _check_names(*tags)
        self._ask(asks.Tag(name, tags))

    # Jobs

    def jobs(
        self,
        state: views.JobState | Literal["live"] | None = None,
        package: str | None = None,
        *,
        before: str | None = None,
        limit: int = 50,
    ) -> list[views.JobStatus]:
        """Everyone's jobs, newest first."""
        return self._ask(asks.Jobs(state, package, everyone=True, before=before, limit=limit))

    def job(self, job: str) -> views.JobStatus:
        return self._ask(asks.Watch(job=job, everyone=True)).status

    def why(self, job: str) -> list[str]:
        return self._ask(asks.Why(job=job, everyone=True))

    def tasks(
        self, job: str, state: views.TaskState | None = None, *, start: int = 0, limit: int = 100
    ) -> list[views.TaskRow]:
        return self._ask(asks.Tasks(state, start, limit, job=job, everyone=True))

    def task(self, job: str, index: int) -> views.TaskView:
        return self._ask(asks.GetTask(index, job=job, everyone=True))

    def control(self, job: str, action: Literal["cancel", "pause", "resume"]) -> views.JobStatus:
        return self._ask(asks.Control(action, job=job, everyone=True))

    def control_task(
        self, job: str, index: int, action: Literal["rerun", "skip"]
    ) -> views.JobStatus:
        return self._ask(asks.ControlTask(action, index, job=job, everyone=True))

    def retry(self, job: str) -> views.JobStatus:
        return self._ask(asks.Retry(job=job, everyone=True))

    def retry_failed(self, package: str | None = None) -> int:
        """Retries every failed job once, and says how many there were."""
        from idlegrid import delivery

        return delivery.retry_failed(self._connection, package)
