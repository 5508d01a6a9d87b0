"""Quiet Trainers for the plugins' suite, and fits that take turns step by step."""

import logging
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import LambdaCallback
from lightning_lm.benchmarks.harness import median_seconds


@contextmanager
def quiet() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.INFO)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def plain_trainer(accelerator: str = "cpu", devices: Any = 1, **options: Any) -> Trainer:
    if accelerator == "cuda":
        devices = [torch.cuda.current_device()]
    off: Any = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    return Trainer(accelerator=accelerator, devices=devices, num_sanity_val_steps=0, **off, **options)


@contextmanager
def stepwise(module: LightningModule, data: Any, **options: Any) -> Iterator[Callable[[], None]]:
    """A `fit` that runs one batch for each call, so that two Trainers can take turns."""
    go, done = threading.Semaphore(0), threading.Semaphore(0)
    errors: list[BaseException] = []

    def pause(trainer: Trainer, *_: Any) -> None:
        done.release()
        go.acquire()

    def fit() -> None:
        try:
            trainer.fit(module, data)
        except BaseException as error:
            errors.append(error)
        done.release()

    def step() -> None:
        go.release()
        done.acquire()
        if errors:
            raise errors[0]

    trainer = plain_trainer(callbacks=[LambdaCallback(on_train_batch_end=pause)], max_steps=10**6, **options)
    thread = threading.Thread(target=fit, daemon=True)
    thread.start()
    done.acquire()
    if errors:
        raise errors[0]
    try:
        yield step
    finally:
        trainer.should_stop = True
        go.release()
        thread.join()


def step_milliseconds(fits: dict[str, Any], rounds: int, warm_up: int, calls: int = 1) -> dict[str, float]:
    with ExitStack() as stack:
        steps = {name: stack.enter_context(fit) for name, fit in fits.items()}
        return {
            name: 1e3 * seconds for name, seconds in median_seconds(steps, rounds, warm_up, calls).items()
        }
