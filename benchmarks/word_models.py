"""What the suites of topic models and word vectors share."""

import importlib.util
import logging
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, Trainer
from lightning_lm.benchmarks.harness import Result, result

from lightning_lm.plugins import ParameterServerStrategy
from lightning_lm.tasks.words.corpus import WordTokenizer, prepare_words

log = logging.getLogger(__name__)


def quiet_trainer(**arguments: Any) -> Trainer:
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="lightning")
    off = dict.fromkeys(
        ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
    )
    return Trainer(accelerator="cpu", **{**off, **arguments})


def _made_up(tokens: int) -> Iterator[list[str]]:
    """Documents that mix five of 100 topics, each Zipf's law over its own order of 50,000 words."""
    random = np.random.default_rng(0)
    orders = np.stack([np.argsort(np.arange(1, 50_001) * random.lognormal(0, 2, 50_000)) for _ in range(100)])
    for _ in range(tokens // 200 + 1):
        ranks = (50_000 ** random.random(200)).astype(int) - 1
        yield [f"w{word}" for word in orders[random.choice(random.integers(100, size=5), 200), ranks]]


@contextmanager
def text_file(source: Any, tokens: int, longest: int = 1 << 40) -> Iterator[str]:
    """A source's first `tokens` words, as text that both sides read alike, at most `longest` a line."""
    if source is None:
        log.info("The text is made up. For real text, set data.train=")
        documents = _made_up(tokens)
    else:
        corpus = prepare_words(source, WordTokenizer())
        spans = (
            (start, min(stop, tokens))
            for start, stop in pairwise(corpus.offsets)
            if start < min(stop, tokens)
        )
        documents = (
            [corpus.words[word] for word in corpus.ids[start:stop].tolist()] for start, stop in spans
        )
    with tempfile.TemporaryDirectory() as folder, cache_in(folder):
        with open(path := os.path.join(folder, "text.txt"), "w", encoding="utf-8") as file:
            for words in documents:
                file.writelines(
                    " ".join(words[at : at + longest]) + "\n" for at in range(0, len(words), longest)
                )
        yield path


@contextmanager
def cache_in(folder: str) -> Iterator[None]:
    before = os.environ.get("LIGHTNING_LM_CACHE", "")
    os.environ["LIGHTNING_LM_CACHE"] = folder
    try:
        yield
    finally:
        os.environ["LIGHTNING_LM_CACHE"] = before


class _Epochs(Callback):
    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        torch.set_num_threads(1)
        self.marks: list[float] = []

    def on_train_epoch_start(self, trainer: Trainer, module: Any) -> None:
        self.marks.append(time.perf_counter())


def on_workers(new_module: Callable[[], Any], data: Any, epochs: int) -> Iterator[Result]:
    """The median epoch after the first, on two Ray workers, on one, and without Ray. Each has one thread."""
    if importlib.util.find_spec("ray") is None:
        log.warning("The cases with workers need the cluster extra.")
        return
    seconds, threads = {}, torch.get_num_threads()
    for workers in (0, 2, 1):
        strategy, timer = ParameterServerStrategy() if workers else None, _Epochs()
        trainer = quiet_trainer(
            max_epochs=epochs, devices=workers or 1, strategy=strategy or "auto", callbacks=[timer]
        )
        trainer.fit(new_module(), data)
        seconds[workers] = statistics.median(np.diff(timer.marks)[1:].tolist())
        if strategy:
            strategy.close()
    torch.set_num_threads(threads)
    yield result("info_two_workers_against_one", seconds[2], seconds[1], "s/epoch", lower_wins=True)
    yield result("info_two_workers_against_no_ray", seconds[2], seconds[0], "s/epoch", lower_wins=True)
