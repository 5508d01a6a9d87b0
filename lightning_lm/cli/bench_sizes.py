"""Measuring each batch size in a process of its own, and searching for the largest that fits."""

import logging
import multiprocessing
import signal
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any

from lightning_lm.cli.logs import show_logs
from lightning_lm.errors import UserError, check_at_least
from lightning_lm.run.memory import OutOfMemory, memory_advice

log = logging.getLogger(__name__)
Row = dict[str, Any]
#: A search ends at this size, or once a step takes this long.
LARGEST, SLOWEST_STEP_SECONDS = 65_536, 10


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """It starts cold, holds nothing of an earlier measurement, and can be killed alone."""
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_answer, args=(sender, function, arguments))
    process.start()
    sender.close()
    try:
        answer = receiver.recv()
        process.join()
    except EOFError:
        process.join()
        if process.exitcode == -signal.SIGKILL:
            raise OutOfMemory("The process was killed, as happens when memory runs out.") from None
        raise UserError(f"The measuring process ended with status {process.exitcode}.") from None
    finally:
        process.terminate()
        process.join()
        receiver.close()
    if isinstance(answer, BaseException):
        raise answer
    return answer


def _answer(sender: Connection, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    multiprocessing.set_start_method(None, force=True)  # so that loaders start their workers as in `train`
    show_logs()
    logging.getLogger("lightning_lm").setLevel(logging.WARNING)
    try:
        with memory_advice("Lower batch_sizes.", []):
            sender.send(function(*arguments))
    except (UserError, OSError) as error:
        sender.send(error)
    except KeyboardInterrupt:
        sender.send(KeyboardInterrupt())


def row(case: str, **figures: Any) -> Row:
    """With the fields of a suite's results."""
    return {"case": f"info_{case}", "ours": None, "peer": None, "unit": None, "ratio": None, **figures}


def measure_sizes(
    config: dict[str, Any], usual: list[Any], measure: Callable[[Any], Row], name: str = ""
) -> Iterator[Row]:
    """A row for each of `batch_sizes`, or else of `usual`. One that did not fit has an `error`."""
    limit, sizes = config["max_memory_mb"], config["batch_sizes"]

    def attempt(size: int | None) -> Row:
        log.info("Timing batches of %s", size or "the usual size")
        try:
            figures = {"batch_size": size, **measure(size)}
        except OutOfMemory as error:
            log.warning("%s", error)
            figures = {"batch_size": size, "error": "out of memory"}
        if limit and figures.get("peak_memory_mb", 0) > limit:
            figures = {"batch_size": size, "error": f"needs {figures['peak_memory_mb']:,.0f} MB"}
        return row(f"{name}batch{figures['batch_size'] or ''}", **figures)

    if sizes == "auto":
        rows = _search(attempt, usual[0] or 8, limit)
    elif sizes is None:
        rows = map(attempt, usual)
    else:
        sizes = sizes if isinstance(sizes, list) and sizes else [sizes]
        for size in sizes:
            check_at_least(1, **{"batch_sizes, unless it is auto,": size})
        rows = map(attempt, sorted(set(sizes)))
    for each in rows:
        yield {key: value for key, value in each.items() if key != "free_memory_mb"}


def _search(attempt: Callable[[int], Row], size: int, limit: float | None) -> Iterator[Row]:
    """Doubles the size, and goes halfway back from one that fails, until a fifth more would not fit.

    Memory is extrapolated from the last two that fitted, so that the machine is seldom run out of it.
    """
    fits: Row = {"batch_size": 0, "units_per_step": 0}
    fails = 2 * LARGEST
    while size > fits["batch_size"] * 1.2:
        try:
            before, tried = fits, attempt(size)
        except UserError as error:  # such as data that is too short for so many rows
            if not fits["batch_size"]:
                raise
            log.warning("The search ends here. %s", error)
            return
        if "error" in tried:
            fails, size = size, (fits["batch_size"] + size) // 2
            yield tried
            continue
        if tried["units_per_step"] <= before["units_per_step"]:
            log.info("The data fills no batch of %d.", size)
            return
        yield (fits := tried)
        if fits["units_per_step"] / fits["ours"] > SLOWEST_STEP_SECONDS:
            log.info("A step takes over %d seconds, so no larger batch is tried.", SLOWEST_STEP_SECONDS)
            return
        held, larger = fits["peak_memory_mb"], min(2 * size, (size + fails) // 2, LARGEST)
        room = min(0.9 * fits["free_memory_mb"], 0.95 * (limit - held) if limit else float("inf"))
        if (growth := held - before.get("peak_memory_mb", held)) > 0:
            larger = min(larger, size + int(room / growth * (size - before["batch_size"])))
        size = larger
