"""What one shard's process serves: its part of every table, and a meeting point for the workers."""

from concurrent.futures import Future
from typing import Any

import numpy as np

from lightning_lm.errors import UserError
from lightning_lm.io.parts import Part, Parts, can_see
from lightning_lm.paramserver.on_disk import fill, write_rows
from lightning_lm.paramserver.shard import Push, Read, Shard
from lightning_lm.paramserver.spec import Arrays, Spec


class Host:
    """Lives for one job. Every call but `meet` may be repeated without harm."""

    def __init__(self, index: int, shards: int, workers: int) -> None:
        self._place = index, shards, workers
        self._tables: dict[int, Shard] = {}
        self._present = set(range(workers))
        self._meetings: dict[int, tuple[dict[int, tuple[str, bytes]], Future]] = {}

    def create(self, table: int, spec: Spec, lockstep: bool) -> None:
        if table not in self._tables:
            self._tables[table] = Shard(spec, *self._place, lockstep)

    def load(self, table: int, ids: np.ndarray, arrays: Arrays) -> None:
        self._tables[table].changes += 1
        self._tables[table].store.load(ids, arrays)

    def changes(self, table: int) -> int:
        return self._tables[table].changes

    can_see = staticmethod(can_see)

    def write_parts(self, table: int, folder: str, with_updater: bool) -> list[Part]:
        shard = self._tables[table]
        return write_rows(shard.store, shard.spec, folder, with_updater, *self._place[:2])

    def read_parts(self, table: int, index: Parts) -> None:
        shard = self._tables[table]
        shard.changes += 1
        fill(shard.store, shard.spec, index, *self._place[:2])

    def push(self, table: int, *push: Any) -> None:
        self._tables[table].push(Push(*push))

    def read(self, table: int, *read: Any) -> Future:
        return self._tables[table].read(Read(*read))

    def meet(self, number: int, worker: int, purpose: str, message: bytes) -> Future:
        """The messages by worker, once every worker has come to this meeting or has finished."""
        arrivals, future = self._meetings.setdefault(number, ({}, Future()))
        arrivals[worker] = purpose, message
        self._conclude(number)
        return future

    def leave(self, worker: int) -> None:
        self._present.discard(worker)
        for number in list(self._meetings):
            self._conclude(number)

    def _conclude(self, number: int) -> None:
        arrivals, future = self._meetings[number]
        if not self._present <= arrivals.keys():
            return
        del self._meetings[number]
        if len({purpose for purpose, _ in arrivals.values()}) == 1:
            future.set_result({worker: arrivals[worker][1] for worker in sorted(arrivals)})
            return
        calls = ", ".join(f"worker {worker} is at {arrivals[worker][0]}" for worker in sorted(arrivals))
        future.set_exception(
            UserError(f"All workers must make the same joint calls in one order, but {calls}.")
        )
