"""Workers that are threads of this process, with shards that they call directly."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import Any

from lightning_lm.paramserver.client import Seat
from lightning_lm.paramserver.host import Host
from lightning_lm.paramserver.link import POLL_SECONDS, Link
from lightning_lm.paramserver.table import Table, blank_copy
from lightning_lm.paramserver.worker import Worker, work


class ThreadLink(Link):
    def __init__(self, shards: int, workers: int) -> None:
        super().__init__(shards)
        self._hosts = [(Host(index, shards, workers), threading.Lock()) for index in range(shards)]

    def call(self, shard: int, method: str, *arguments: Any) -> Any:
        self.check()
        host, lock = self._hosts[shard]
        with lock:
            return getattr(host, method)(*arguments)

    def wait(self, ticket: Any) -> Any:
        if not isinstance(ticket, Future):
            return ticket
        while not wait([ticket], POLL_SECONDS).done:
            self.check()
        return ticket.result()


class ThreadTeam:
    """The in-process twin of `RayTeam`."""

    def __init__(self, shards: int) -> None:
        self._shards = shards
        self._link: Link | None = None

    def start(
        self, function: Callable[..., Any], arguments: Sequence[Any], tables: list[Table], seats: list[Seat]
    ) -> tuple[Link, list[Any]]:
        link = self._link = ThreadLink(self._shards, len(seats) + 1)

        def run(seat: Seat, result: Future) -> None:
            twins, thread = {id(table): blank_copy(table) for table in tables}, threading.get_ident()
            own = [twins.get(id(each), each) for each in arguments]
            for table in tables:  # a container or a closure still holds the first worker's
                table._twins[thread] = twins[id(table)]
            try:
                value = work(Worker(link, seat), function, own, list(twins.values()))
            except BaseException as error:
                link.fail(error)
                return
            finally:
                for table in tables:
                    del table._twins[thread]
            result.set_result(value)

        results: list[Future] = [Future() for _ in seats]
        for seat, result in zip(seats, results, strict=True):
            threading.Thread(target=run, args=(seat, result), daemon=True).start()
        return link, results

    def rest(self) -> None:
        self._link = None

    def close(self) -> None:
        if self._link is not None:  # a thread cannot be killed, so each ends at its next call
            self._link.fail(RuntimeError("The job has ended."))
