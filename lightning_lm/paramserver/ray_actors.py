"""What runs inside Ray's processes, and the link between them."""

import os
import pickle
import sys
import threading
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, NamedTuple

import ray

from lightning_lm.paramserver.host import Host
from lightning_lm.paramserver.link import POLL_SECONDS, JobFailed, Link

# A waiting call gives its thread up after this long, or reads could take them all and shut out the pushes.
_HOLD_SECONDS = 2.0


class Surroundings(NamedTuple):
    """What a process needs to find the same code and files as the one that started the job."""

    folder: str
    import_path: list[str]
    variables: dict[str, str]

    def adopt(self) -> None:
        sys.path += [entry for entry in self.import_path if entry not in sys.path]
        os.environ.update(self.variables)
        with suppress(OSError):  # another machine may not have it
            os.chdir(self.folder)


class Later(NamedTuple):
    """In place of an answer that is not ready: ask again."""

    shard: int
    token: int


@ray.remote(concurrency_groups={"pulse": 1})  # type: ignore[call-overload]
class ShardActor:
    """Never restarted: it would come back empty. It has threads, as asyncio costs a millisecond a call."""

    def start(self, surroundings: Surroundings, index: int, shards: int, workers: int) -> None:
        surroundings.adopt()
        self._index, self._lock = index, threading.Lock()
        self._host: Host | None = Host(index, shards, workers)
        self._unanswered: dict[int, Future] = {}

    def rest(self) -> None:
        self._host, self._unanswered = None, {}

    def call(self, message: tuple[Any, ...]) -> Any:
        """One argument, since Ray packs each by itself."""
        with self._lock:
            result = getattr(self._host, message[0])(*message[1:])
        return self._answer(result) if isinstance(result, Future) else result

    def ask_again(self, token: int) -> Any:
        return self._answer(self._unanswered.pop(token))

    def _answer(self, future: Future) -> Any:
        if future.done() or wait([future], _HOLD_SECONDS).done:
            return future.result()
        self._unanswered[id(future)] = future
        return Later(self._index, id(future))

    @ray.method(concurrency_group="pulse")
    def pulse(self) -> None:
        """On a thread of its own, so that a busy process is not taken for a dead one."""


@ray.remote(concurrency_groups={"pulse": 1})  # type: ignore[call-overload]
class WorkerActor:
    def run(self, surroundings: Surroundings, shards: list[Any], seat: Any, job: bytes) -> Any:
        surroundings.adopt()
        from lightning_lm.paramserver.worker import Worker, work

        return work(Worker(RayLink(shards), seat), *pickle.loads(job))

    @ray.method(concurrency_group="pulse")
    def pulse(self) -> None:
        pass


class RayLink(Link):
    def __init__(self, actors: list[Any]) -> None:
        super().__init__(len(actors))
        self._actors = actors
        self._once = [actor.call for actor in actors]
        self._until_done = [actor.call.options(max_task_retries=3) for actor in actors]

    def call(self, shard: int, method: str, *arguments: Any) -> Any:
        self.check()
        return (self._once if method == "meet" else self._until_done)[shard].remote((method, *arguments))

    def fetch_early(self, ticket: Any) -> None:
        ticket.future()

    def wait(self, ticket: Any) -> Any:
        while True:
            try:
                result = ray.get(ticket, timeout=POLL_SECONDS)
                if not isinstance(result, Later):
                    return result
                ticket = self._actors[result.shard].ask_again.remote(result.token)
            except ray.exceptions.GetTimeoutError:
                pass
            except ray.exceptions.RayError as error:
                self.fail(plain(error, "A shard or a worker"))
            self.check()


def plain(error: Any, who: str) -> BaseException:
    """The exception that the user's code raised, or else `JobFailed`. Ray's own is its cause."""
    if isinstance(error, ray.exceptions.RayTaskError) and not isinstance(
        error.cause, ray.exceptions.RayError
    ):
        cause = error.cause
    elif isinstance(error, ray.exceptions.RayTaskError):  # one that could not be pickled
        cause = RuntimeError(str(error))
    else:
        memory = isinstance(error, ray.exceptions.OutOfMemoryError) or "low on memory" in str(error)
        cause = JobFailed(f"{who} {'ran out of memory' if memory else 'has died or cannot be reached'}.")
    cause.__cause__ = error
    return cause
