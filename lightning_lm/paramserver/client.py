"""One worker's end of a sharded table: its cache, its unsent deltas and its clock."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lightning_lm.paramserver.link import Link
from lightning_lm.paramserver.shard import FINISHED, Answer
from lightning_lm.paramserver.shard_files import ShardFiles
from lightning_lm.paramserver.spec import Arrays, Rows, Spec, cut
from lightning_lm.paramserver.subset import Subset

# A barrier moves every clock to the next multiple of this, however many clocks each worker has ended.
_ERA = 2**36
# Shares of the memory budget. A slice is held about ten times over: on its way here, in the cache, by the
# caller, as a delta, and on its way back.
_CACHE, _PENDING, _SLICE = 1 / 2, 1 / 8, 1 / 12


@dataclass(frozen=True)
class Seat:
    """A worker's place in a job."""

    rank: int
    workers: int
    staleness: int | None
    memory_bytes: float


@dataclass
class _Part:
    shard: int
    ids: np.ndarray
    ticket: Any
    answer: Answer | None = None


class _Request(NamedTuple):
    clock: int  # when the rows will be used
    after: int  # how many pushes came before it
    parts: list[_Part]


class _Sent(NamedTuple):
    number: int
    shard: int
    ids: np.ndarray
    deltas: Rows


class Client:
    """Each cached row is the shard's row plus, if the table only adds, this worker's later deltas."""

    def __init__(self, link: Link, table: int, spec: Spec, seat: Seat) -> None:
        self._link, self._table, self._spec, self._seat = link, table, spec, seat
        self._cache, self._pending = Subset(spec, spec.rows), Subset(spec, spec.rows)
        self._clock = self._pushes = 0
        self._prefetched: deque[_Request] = deque()
        self._sent: list[_Sent] = []  # since the oldest prefetch, whose answer may lack them
        self._unconfirmed: list[Any] = []
        self.traffic = {"bytes_sent": 0.0, "bytes_received": 0.0, "seconds_waited": 0.0}
        self.files = ShardFiles(link, table, spec, self)

    # Reading

    def get(self, ids: np.ndarray, fresh: bool = False) -> Rows:
        started = time.perf_counter()
        if fresh:
            self.forget()
        rows = self._straight_from_shard(ids)
        if rows is None:
            rows = self._cache.store.take(self._fetch(ids))
        self.traffic["seconds_waited"] += time.perf_counter() - started
        return rows

    def prefetch(self, ids: np.ndarray, next_clock: bool) -> None:
        if next_clock and self._seat.staleness == 0:
            return  # under BSP, the next clock's rows do not exist before this one ends
        clock = self._clock + next_clock
        while self._prefetched and self._prefetched[0].parts[0].answer is not None:
            self._install_oldest()  # so that its rows are not asked for again
        if len(missing := self._missing(ids, clock)):
            self._prefetched.append(self._request("take", missing, clock))
            for part in self._prefetched[-1].parts:
                self._link.fetch_early(part.ticket)

    def slices(self, ids: np.ndarray) -> Iterator[slice]:
        parts = cut(self.row_bytes(ids) + 32, self._seat.memory_bytes * _SLICE)  # 32 for its ids and slots
        first = self._seat.rank * len(parts) // self._seat.workers  # so that workers seldom meet in a slice
        parts = parts[first:] + parts[:first]
        for number, part in enumerate(parts):
            started = time.perf_counter()
            if number:
                self._flush()
                self._cache.clear()
            self._fetch(ids[part])
            for following in parts[number + 1 : number + 2]:
                self.prefetch(ids[following], next_clock=False)
            self.traffic["seconds_waited"] += time.perf_counter() - started
            yield part

    def row_bytes(self, ids: np.ndarray) -> np.ndarray:
        if not self._spec.sparse:
            return self._cache.store.row_bytes(ids)
        return self.row_bytes_on_shards(ids)

    def row_bytes_on_shards(self, ids: np.ndarray) -> np.ndarray:
        sizes = np.empty(len(ids), np.int64)
        for part in self._request("row_bytes", ids, self._clock).parts:
            sizes[ids % self._link.shards == part.shard] = self._answer(part).content
        return sizes

    def _needed(self, clock: int) -> int:
        """The clock that all workers must have reached, for a read at `clock`."""
        barrier = clock - clock % _ERA
        return barrier if self._seat.staleness is None else max(barrier, clock - self._seat.staleness)

    def _missing(self, ids: np.ndarray, clock: int) -> np.ndarray:
        """The distinct ids that the cache cannot serve at `clock`. Under ASP a row lasts for one clock."""
        slots = self._cache.find(ids)
        absent = slots < 0
        if self._cache.count:
            oldest = clock if self._seat.staleness is None else self._needed(clock)
            absent |= self._cache.stamps[slots] < oldest
        missing = np.sort(ids[absent])
        return missing[np.diff(missing, prepend=-1) > 0]

    def _straight_from_shard(self, ids: np.ndarray) -> Rows | None:
        """The answer itself, where nothing needs merging. It is cached only if a later read wants it."""
        idle = not (self._cache.count or self._pending.count or self._prefetched)
        if not (idle and self._link.shards == 1 and 0 < len(ids) == len(self._missing(ids, self._clock))):
            return None
        self._prefetched.append(request := self._request("take", ids.copy(), self._clock))
        return self._answer(request.parts[0]).content

    def _answer(self, part: _Part) -> Answer:
        if part.answer is None:
            part.answer = self._link.wait(part.ticket)
            self.traffic["bytes_received"] += part.answer.content.nbytes
        return part.answer

    def _fetch(self, ids: np.ndarray) -> np.ndarray:
        """Make the cache fit to serve these rows, and give their slots."""
        missing = self._missing(ids, self._clock)
        if len(missing) and self._cache.nbytes > self._seat.memory_bytes * _CACHE:
            self._cache.clear()
            missing = self._missing(ids, self._clock)
        while len(missing) and self._prefetched and self._prefetched[0].clock <= self._clock:
            self._install_oldest()
            missing = self._missing(ids, self._clock)
        if len(missing):
            self._install(self._request("take", missing, self._clock))
        return self._cache.find(ids)

    def _request(self, what: str, ids: np.ndarray, clock: int) -> _Request:
        header, parts = (self._table, self._seat.rank, self._pushes, self._needed(clock), what), []
        for shard, positions in enumerate(self._by_shard(ids)):
            if len(own := ids[positions]):
                ticket = self._link.call(shard, "read", *header, own // self._link.shards)
                parts.append(_Part(shard, own, ticket))
        self.traffic["bytes_sent"] += ids.nbytes
        return _Request(clock, self._pushes, parts)

    def _install_oldest(self) -> None:
        self._install(self._prefetched.popleft())
        self._trim_sent()

    def _install(self, request: _Request) -> None:
        cache = self._cache
        for part in request.parts:
            ids, answer = part.ids, self._answer(part)
            slots = cache.slots(ids)
            cache.store.put(slots, answer.content)
            cache.stamps[slots] = request.clock if self._seat.staleness is None else answer.clock
            for sent in self._sent:
                if sent.shard == part.shard and sent.number > answer.pushes:
                    _, here, there = np.intersect1d(ids, sent.ids, assume_unique=True, return_indices=True)
                    if self._spec.updater is None:
                        cache.store.add(slots[here], cache.store.select(sent.deltas, there))
                    else:
                        cache.stamps[slots[here]] = -1
            if self._spec.updater is None and self._pending.count:
                unsent = self._pending.find(ids)
                cache.store.add(slots[unsent >= 0], self._pending.store.view(unsent[unsent >= 0]))

    def forget(self) -> None:
        self._cache.clear()
        self._prefetched.clear()
        self._sent.clear()

    def _trim_sent(self) -> None:
        oldest = min((request.after for request in self._prefetched), default=self._pushes)
        self._sent = [sent for sent in self._sent if sent.number > oldest]

    # Writing

    def add(self, ids: np.ndarray, deltas: Rows) -> None:
        self._pending.add(ids, deltas)
        if self._spec.updater is None and self._cache.count:
            self._cache.add_where_present(ids, deltas)
        if self._pending.nbytes > self._seat.memory_bytes * _PENDING:
            self._flush()

    def set(self, ids: np.ndarray, rows: Rows) -> None:
        """In a push of its own, so that it keeps its place among this worker's deltas."""
        self._flush()
        self.forget()
        self._pending.store.put(self._pending.slots(ids), rows)
        self._advance(self._clock, replace=True)

    def clock(self) -> None:
        self._advance(self._clock + 1)
        if not self._seat.staleness:
            self._cache.clear()
        oldest = self._clock - (self._seat.staleness or 0)
        self._prefetched = deque(request for request in self._prefetched if request.clock >= oldest)
        self._trim_sent()

    def start_era(self) -> None:
        """From now on, reads hold all that any worker wrote before its own call of this."""
        self.forget()
        self._advance(self._clock - self._clock % _ERA + _ERA)

    def finish(self) -> None:
        self.forget()
        self._advance(FINISHED)
        self.confirm()

    def confirm(self) -> None:
        """Wait until the shards have the last push."""
        while self._unconfirmed:
            self._link.wait(self._unconfirmed.pop())

    def _flush(self) -> None:
        if self._pending.count:
            self._advance(self._clock)

    def _advance(self, clock: int, replace: bool = False) -> None:
        """Send the deltas, and the clock that follows them, to every shard."""
        self.confirm()  # one push under way at a time, or a fast worker would fill the transport's memory
        self._clock, self._pushes, pending = clock, self._pushes + 1, self._pending
        header, slots = (self._table, self._seat.rank, self._pushes, clock), np.arange(pending.count)
        for shard, positions in enumerate(self._by_shard(pending.ids)):
            ids, deltas = pending.ids[slots[positions]], pending.store.take(slots[positions])
            self._unconfirmed.append(
                self._link.call(shard, "push", *header, ids // self._link.shards, deltas, replace)
            )
            self.traffic["bytes_sent"] += ids.nbytes + deltas.nbytes
            if self._prefetched and len(ids):
                self._sent.append(_Sent(self._pushes, shard, ids, deltas))
        if self._spec.updater is not None:  # only the shard knows what these rows have become
            cached = self._cache.find(pending.ids)
            self._cache.stamps[cached[cached >= 0]] = -1
        pending.clear()

    # Whole rows, with the updater's state

    def dump(self, ids: np.ndarray) -> Arrays:
        store = self._spec.blank(len(ids), self._spec.updater)
        for part in self._request("dump", ids, self._clock).parts:
            positions = np.flatnonzero(ids % self._link.shards == part.shard)
            store.load(positions, self._link.wait(part.ticket).content)
        return store.dump(np.arange(len(ids)))

    def load(self, ids: np.ndarray, arrays: Arrays) -> None:
        self.forget()
        self.row_bytes_on_shards(ids)  # waits for earlier pushes, which would else land on top of these rows
        store, everything = self._spec.blank(len(ids), self._spec.updater), np.arange(len(ids))
        store.load(everything, arrays)
        tickets = [
            self._link.call(
                shard, "load", self._table, ids[own] // self._link.shards, store.dump(everything[own])
            )
            for shard, own in enumerate(self._by_shard(ids))
        ]
        for ticket in tickets:
            self._link.wait(ticket)

    def _by_shard(self, ids: np.ndarray) -> list[Any]:
        """For each shard, the positions of its ids."""
        if self._link.shards == 1:
            return [slice(None)]
        owners = ids % self._link.shards
        return [np.flatnonzero(owners == shard) for shard in range(self._link.shards)]
