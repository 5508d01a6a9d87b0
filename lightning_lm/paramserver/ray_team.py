"""The Ray actors of one parameter server: starting them, watching them, and ending them."""

import atexit
import io
import os
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

from lightning_lm.errors import UserError
from lightning_lm.paramserver.client import Seat
from lightning_lm.paramserver.link import JobFailed, Link
from lightning_lm.paramserver.ray_session import connected
from lightning_lm.paramserver.table import Table, blank_table

_BEAT_SECONDS = 0.5
_START_ALLOWANCE = 4  # times the timeout, for a process to be placed and started
# Ray's own processes have another HOME, but a job's caches are in the user's.
_LOCAL_VARIABLES = ("HOME", "LIGHTNING_LM_CACHE")


class RayTeam:
    def __init__(self, address: str, shards: int, workers: int, timeout: float) -> None:
        self._private, self._timeout = address == "local", timeout
        self._stop_watching = threading.Event()
        self._watcher: threading.Thread | None = None
        with ExitStack() as cleanup:
            ray = self._ray = cleanup.enter_context(connected(address))
            from lightning_lm.paramserver.ray_actors import ShardActor, WorkerActor

            cores = 0 if self._private else 1
            if (free := int(ray.cluster_resources().get("CPU", 0))) < cores * (workers - 1):
                raise UserError(f"The Ray cluster has {free} CPUs, too few for {workers} workers. Use fewer.")

            def actor(kind: Any, **options: int) -> Any:
                handle = kind.options(scheduling_strategy="SPREAD", **options).remote()
                cleanup.callback(ray.kill, handle)
                return handle

            self._shards = [actor(ShardActor, num_cpus=0, max_concurrency=8 * workers) for _ in range(shards)]
            self._workers = [actor(WorkerActor, num_cpus=cores) for _ in range(1, workers)]
            self._cleanup = cleanup.pop_all()
        atexit.register(self.close)

    def start(
        self, function: Callable[..., Any], arguments: Sequence[Any], tables: list[Table], seats: list[Seat]
    ) -> tuple[Link, list[Any]]:
        """Set the other workers going. Gives the first one's link, and tickets for the others' results."""
        from lightning_lm.paramserver.ray_actors import RayLink, Surroundings

        job = self._pickled(function, arguments, tables) if seats else b""
        variables = {
            name: os.environ[name] for name in _LOCAL_VARIABLES if name in os.environ and self._private
        }
        surroundings = Surroundings(os.getcwd(), [os.path.abspath(entry) for entry in sys.path], variables)
        link = RayLink(self._shards)
        running: dict[Any, Any] = {}
        self._stop_watching.clear()
        self._watcher = threading.Thread(target=self._watch, args=(link, running), daemon=True)
        self._watcher.start()
        count = len(self._shards)
        for ticket in [
            s.start.remote(surroundings, i, count, len(seats) + 1) for i, s in enumerate(self._shards)
        ]:
            link.wait(ticket)
        for seat, worker in zip(seats, self._workers, strict=True):
            running[f"Worker {seat.rank}"] = worker.run.remote(surroundings, self._shards, seat, job)
        return link, list(running.values())

    def rest(self) -> None:
        """Free the tables, and keep the processes for another job."""
        self._end_watch()
        self._ray.wait(
            [shard.rest.remote() for shard in self._shards],
            num_returns=len(self._shards),
            timeout=self._timeout,
        )

    def close(self) -> None:
        atexit.unregister(self.close)
        self._end_watch()
        self._cleanup.close()

    def _end_watch(self) -> None:
        self._stop_watching.set()
        if self._watcher is not None:
            self._watcher.join(self._timeout)

    def _watch(self, link: Link, running: dict[str, Any]) -> None:
        """Ray takes a minute to notice a cut link, and never notices a frozen process.

        Silence is counted in beats and not by the clock, so that a job can be suspended as a whole.
        """
        from lightning_lm.paramserver.ray_actors import plain

        ray = self._ray
        actors = {f"Shard {number}": actor for number, actor in enumerate(self._shards)}
        actors |= {f"Worker {number}": actor for number, actor in enumerate(self._workers, 1)}
        pulses = {name: actor.pulse.remote() for name, actor in actors.items()}
        patience = dict.fromkeys(actors, _START_ALLOWANCE * self._timeout)
        finished: set[str] = set()

        def answered(name: str, ticket: Any) -> bool:
            try:
                ray.get(ticket, timeout=0)
            except ray.exceptions.GetTimeoutError:
                return False
            except ray.exceptions.RayError as error:
                link.fail(plain(error, name))
            return True

        while link.failure is None and not self._stop_watching.wait(_BEAT_SECONDS):
            for name, actor in actors.items():
                if answered(name, pulses[name]):
                    pulses[name], patience[name] = actor.pulse.remote(), self._timeout
                patience[name] -= _BEAT_SECONDS
                if patience[name] < 0:
                    link.fail(
                        JobFailed(f"{name} does not answer: it is frozen, cut off, or has no free CPU.")
                    )
                if name in running.keys() - finished and answered(name, running[name]):
                    finished.add(name)

    def _pickled(self, function: Callable[..., Any], arguments: Sequence[Any], tables: list[Table]) -> bytes:
        known = set(map(id, tables))

        class Pickler(self._ray.cloudpickle.CloudPickler):  # type: ignore[name-defined]
            def reducer_override(self, item: Any) -> Any:
                if not isinstance(item, Table):
                    return super().reducer_override(item)
                if id(item) not in known:
                    raise UserError(
                        "A table is held where it cannot be shared. Pass it as an argument of run."
                    )
                return blank_table, (item._spec,)

        try:
            Pickler(buffer := io.BytesIO()).dump((function, arguments, tables))
        except (pickle.PicklingError, TypeError) as error:
            raise UserError(
                f"The job cannot be sent to the other workers: {error}. Make that object in the job itself."
            ) from error
        return buffer.getvalue()
