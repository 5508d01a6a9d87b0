"""One shard of one table: its rows, the workers' clocks, and the reads that wait for them."""

from collections import defaultdict
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from lightning_lm.paramserver.spec import Rows, Spec
from lightning_lm.paramserver.subset import Subset

#: The clock of a worker that has finished, and so holds nobody back.
FINISHED = 2**62


class Push(NamedTuple):
    worker: int
    number: int  # counts this worker's pushes to this table, from 1
    clock: int  # the worker's clock from now on; the deltas belong to the one that it had before
    ids: np.ndarray  # distinct, and numbered within the shard
    deltas: Rows
    replace: bool = False  # `deltas` are new values


class Read(NamedTuple):
    worker: int
    after: int  # the answer waits for this push of the worker's,
    clock: int  # and for all workers to reach this clock
    what: str  # the store's "take", "row_bytes" or "dump"
    ids: np.ndarray


class Answer(NamedTuple):
    content: Any
    clock: int  # it holds every worker's deltas from before this clock,
    pushes: int  # and exactly this many of the reader's pushes


class Shard:
    """Messages may come twice or out of order. No call blocks: a read that has to wait is answered later.

    With `lockstep` (BSP), deltas are held until every worker has ended their clock, and then applied in the
    order of the workers. So no result depends on timing.
    """

    def __init__(self, spec: Spec, index: int, shards: int, workers: int, lockstep: bool) -> None:
        self.store = spec.initial(index, shards)
        self.spec, self._lockstep = spec, lockstep
        self.changes = 0
        self._sum = Subset(spec, len(range(index, spec.rows, shards))) if lockstep and spec.updater else None
        self._clocks, self._pushes = [0] * workers, [0] * workers
        self._early: dict[tuple[int, int], Push] = {}
        self._held: dict[int, list[Push]] = defaultdict(list)
        self._waiting: list[tuple[Read, Future]] = []
        self._error: Exception | None = None

    def push(self, push: Push) -> None:
        worker = push.worker
        if push.number > self._pushes[worker]:
            self._early[worker, push.number] = push
        try:
            while (due := self._early.pop((worker, self._pushes[worker] + 1), None)) is not None:
                self._accept(due)
        except Exception as error:  # from a user's updater; the rows are now in doubt
            self._error = error
            raise
        finally:
            self._answer()

    def read(self, read: Read) -> Future:
        future: Future = Future()
        self._waiting.append((read, future))
        self._answer()
        return future

    def _accept(self, push: Push) -> None:
        clock = self._clocks[push.worker]
        self._clocks[push.worker], self._pushes[push.worker] = push.clock, push.number
        slowest = min(self._clocks)
        if len(push.ids) and not self._lockstep:
            self._apply(push)
        elif len(push.ids):
            if clock >= slowest:  # held as it came, it would pin the transport's memory
                push = push._replace(ids=push.ids.copy(), deltas=self.store.copy(push.deltas))
            self._held[clock].append(push)
        for ended in sorted(clock for clock in self._held if clock < slowest):
            self._commit(sorted(self._held.pop(ended), key=lambda push: push[:2]))

    def _apply(self, push: Push) -> None:
        self.changes += 1
        (self.store.put if push.replace else self.store.update)(push.ids, push.deltas)

    def _commit(self, pushes: list[Push]) -> None:
        """An updater sees one sum of the clock's deltas, after the rows that were set in it."""
        for push in pushes:
            if self._sum is None or push.replace or len(pushes) == 1:
                self._apply(push)
            else:
                self._sum.add(push.ids, push.deltas)
        if self._sum is not None and self._sum.count:
            self.changes += 1
            self.store.update(self._sum.ids, self._sum.rows())
            self._sum.clear()

    def _answer(self) -> None:
        slowest, waiting, self._waiting = min(self._clocks), self._waiting, []
        for read, future in waiting:
            if self._error is not None:
                future.set_exception(self._error)
            elif read.clock <= slowest and read.after <= self._pushes[read.worker]:
                pushes = read.after if self._lockstep else self._pushes[read.worker]
                future.set_result(Answer(self._content(read), slowest, pushes))
            else:
                self._waiting.append((read, future))

    def _content(self, read: Read) -> Any:
        content = getattr(self.store, read.what)(read.ids)
        if read.what != "take":
            return content
        # The reader sees its own writes, though they are still held.
        positions, seen = np.arange(len(read.ids)), None
        for push in self._held.get(read.clock, ()):
            visible = push.replace or self.spec.updater is None
            if visible and push.worker == read.worker and push.number <= read.after:
                _, here, there = np.intersect1d(read.ids, push.ids, assume_unique=True, return_indices=True)
                if len(here) and seen is None:
                    seen = self.spec.blank(len(positions))
                    seen.put(positions, content)
                if seen is not None:
                    (seen.put if push.replace else seen.add)(here, seen.select(push.deltas, there))
        return content if seen is None else seen.take(positions)
