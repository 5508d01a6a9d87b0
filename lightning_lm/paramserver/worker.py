"""One worker of a running job, and what the workers do together."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.io.parts import scratch_folder
from lightning_lm.io.storage import Location
from lightning_lm.paramserver import snapshots
from lightning_lm.paramserver.client import Client, Seat
from lightning_lm.paramserver.link import Link
from lightning_lm.paramserver.on_disk import OnDisk, copy_rows
from lightning_lm.paramserver.table import Table, gathered


class Worker:
    """The first argument of the function that a `ParameterServer` runs.

    Every method is a joint call: all workers must make it, in the same order.

    Attributes:
        rank: From 0. Worker 0 is the process that called `run`.
        count: How many workers there are.
    """

    def __init__(self, link: Link | None, seat: Seat) -> None:
        self.rank, self.count = seat.rank, seat.workers
        self._link, self._seat = link, seat  # one worker in one process needs no link
        self._tables: list[Table] = []
        self._clients: list[Client] = []
        self._kept: list[Table] = []  # those that outlive the job
        self._meetings = 0

    def barrier(self) -> None:
        """End the clock of every table, and wait for the workers that have not finished.

        Reads then hold all that was written before, in any mode. Workers may have ended unequal numbers
        of clocks.
        """
        if self._link is None:
            for table in self._tables:
                if not table._lost:  # such a table has no writes, and may be about to load a snapshot
                    table.clock()
            return
        for client in self._clients:
            client.start_era()
        self._link.wait(self._meet("barrier", None))

    def gather(self, value: Any) -> list[Any]:
        """Every worker's value, by rank."""
        return start_gather(self, "gather", value)()

    def save(self, path: Location, note: Any = None) -> None:
        """Write all tables as they are at a barrier, with worker 0's `note`, to its disk or a URL."""
        self.barrier()
        if self.rank == 0:
            snapshots.write(path, self._tables, note)
        start_gather(self, "save", None)()

    def load(self, path: Location) -> Any:
        """Go back to a snapshot, made with any numbers of shards and workers. Gives its note."""
        self.barrier()
        note = snapshots.read(path, self._tables) if self.rank == 0 else None
        return start_gather(self, "load", note)()[0]

    def _meet(self, purpose: str, value: Any) -> Any:
        assert self._link is not None
        self._meetings += 1
        return self._link.call(0, "meet", self._meetings, self.rank, purpose, pickle.dumps(value))


def start_gather(worker: Worker, purpose: str, value: Any) -> Callable[[], list[Any]]:
    """Hand in a value without waiting. The result, when called, waits for everyone's."""
    if (link := worker._link) is None:
        return lambda: [value]
    ticket = worker._meet(purpose, value)

    def values() -> list[Any]:
        messages = link.wait(ticket)
        if absent := set(range(worker.count)) - messages.keys():
            raise UserError(f"Worker {min(absent)} finished without the {purpose} that the others wait at.")
        return [pickle.loads(message) for message in messages.values()]

    return values


def share(worker: Worker, tables: Sequence[Table], keep: bool = True) -> None:
    """Move worker 0's rows to the shards, and turn every worker's tables to them. A joint call."""
    link, seat, tables = worker._link, worker._seat, list(dict.fromkeys(tables))
    if link is None:
        worker._tables += tables
        return
    for table in tables:
        number, spec = len(worker._tables), table._spec
        client = Client(link, number, spec, seat)
        if worker.rank == 0:
            lockstep = seat.staleness == 0
            for ticket in [
                link.call(shard, "create", number, spec, lockstep) for shard in range(link.shards)
            ]:
                link.wait(ticket)
            if isinstance(table._backend, OnDisk):
                client.files.read(table._backend)
            elif table._backend is not None:
                table._backend.clock()
                copy_rows(spec, table._backend, client)
        table._backend = client
        worker._tables.append(table)
        worker._clients.append(client)
    if keep:
        worker._kept += tables
    shared = start_gather(worker, "share", [str(table._spec) for table in tables])()
    if any(each != shared[0] for each in shared):
        raise UserError(f"Every worker must have the same tables, but they have {shared}.")


def work(worker: Worker, function: Callable[..., Any], arguments: Sequence[Any], tables: list[Table]) -> Any:
    """One worker's whole part in a job."""
    share(worker, tables)
    result = function(worker, *arguments)
    if worker._link is None:
        worker.barrier()
        return result
    for client in worker._clients:
        client.finish()
    worker._link.wait(worker._link.call(0, "leave", worker.rank))
    return result


def collect(worker: Worker, folder: Location | None) -> None:
    """Bring the rows of a finished job into this process. Large tables go to `folder`, if there is one."""
    for table in worker._kept:
        if folder is not None and table.is_large():
            table._backend = OnDisk(table._spec, table.write_parts(scratch_folder(folder)).temporary())
        else:
            table._backend = gathered(table._spec, table._open())


def abandon(worker: Worker) -> None:
    """Tables whose rows are still on the shards must not pass for new ones."""
    for table in worker._tables:
        if isinstance(table._backend, Client):
            table._backend, table._lost = None, True
