"""Running one function on several workers that share tables."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Self

from lightning_lm.errors import UserError, check_at_least
from lightning_lm.io.storage import Location
from lightning_lm.paramserver.client import Seat
from lightning_lm.paramserver.discovery import tables_in
from lightning_lm.paramserver.link import Link
from lightning_lm.paramserver.table import Table
from lightning_lm.paramserver.thread_team import ThreadTeam
from lightning_lm.paramserver.worker import Worker, abandon, collect, work


class ParameterServer:
    """Shards and workers. They start with the first `run`, and stay for the next until `close`.

    Args:
        workers: How many run the function. The caller is the first of them.
        shards: How many parts the tables are split into, by row.
        staleness: How many clocks a read may lag: 0 is BSP, more is SSP, and None is ASP.
        address: None for threads of this process, "local" for a private Ray on this machine, or a Ray
            cluster that this machine is a node of: "HOST:PORT" or "auto".
        memory_mb: What a worker may spend on each table, for its cache, deltas and slices.
        timeout: Seconds after which a silent process ends the job.
    """

    def __init__(
        self,
        workers: int = 1,
        *,
        shards: int = 1,
        staleness: int | None = 0,
        address: str | None = None,
        memory_mb: float = 1024,
        timeout: float = 30,
    ) -> None:
        check_at_least(1, workers=workers, shards=shards)
        check_at_least(0.001, memory_mb=memory_mb)
        check_at_least(1.0, timeout=timeout)
        if staleness is not None and (type(staleness) is not int or staleness < 0):
            raise UserError(f"staleness must be 0 (BSP), more (SSP) or null/None (ASP), not {staleness!r}.")
        host, _, port = str(address).rpartition(":")
        if address not in (None, "local", "auto") and not (host and "/" not in host and port.isdigit()):
            raise UserError(
                f"address must be 'local', 'auto' or the HOST:PORT of Ray's head, not {address!r}."
            )
        self._seat = Seat(0, workers, staleness, memory_mb * 1e6)
        self._shards, self._address, self._timeout = shards, address, timeout
        self._team: Any = None

    def run(
        self, function: Callable[..., Any], *arguments: Any, keep_tables: bool | Location = True
    ) -> list[Any]:
        """Call `function(worker, *arguments)` on every worker, and give the results by rank.

        The tables among the arguments are shared, as are those inside them and in the function's closure.
        An error on any worker is raised here, and ends the others.

        Args:
            keep_tables: Whether the tables end with the result in this process. Given a folder or URL,
                the large ones wait in temporary files there, and are read from them.
        """
        tables = tables_in([*arguments, function])
        if self._address is None and self._seat.workers == 1:
            return [work(Worker(None, self._seat), function, arguments, tables)]
        worker = None
        try:
            link, others = self._start(function, arguments, tables)
            worker = Worker(link, self._seat)
            results = [work(worker, function, arguments, tables), *map(link.wait, others)]
            if keep_tables:
                collect(worker, None if isinstance(keep_tables, int) else keep_tables)
            self._team.rest()
            return results
        except BaseException:
            self.close()
            raise
        finally:
            if worker is not None:
                abandon(worker)

    def close(self) -> None:
        """End the shards and workers, and a private Ray."""
        team, self._team = self._team, None
        if team is not None:
            team.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self.close()

    def _start(
        self, function: Callable[..., Any], arguments: Sequence[Any], tables: list[Table]
    ) -> tuple[Link, list[Any]]:
        if self._team is None and self._address is None:
            self._team = ThreadTeam(self._shards)
        elif self._team is None:
            from lightning_lm.paramserver.ray_team import RayTeam

            self._team = RayTeam(str(self._address), self._shards, self._seat.workers, self._timeout)
        seats = [replace(self._seat, rank=rank) for rank in range(1, self._seat.workers)]
        return self._team.start(function, arguments, tables, seats)
