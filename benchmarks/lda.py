"""Topic models against tomotopy: the time to reach its log-likelihood, with equal threads and priors.

Each side uses the widest vectors that the processor has. The manual says how to hold both to AVX2.
"""

import statistics
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback
from lightning_lm.benchmarks.harness import Result, Settings, result
from lightning_lm.benchmarks.word_models import on_workers, quiet_trainer, text_file

from lightning_lm import TopicData, TopicModel
from lightning_lm.errors import import_extra

#: Topics, alpha, and tomotopy's iterations.
CASES = ((100, 0.1, 100), (1000, 0.05, 50), (10000, 0.01, 10))
BETA = 0.01


def _clock() -> float:
    """With one thread, CPU time, which other work on the machine disturbs less."""
    return time.process_time() if torch.get_num_threads() == 1 else time.perf_counter()


class Race(Callback):
    """Times the sweeps, and stops at a likelihood. Neither side is timed while it computes that."""

    def __init__(self, target: float = np.inf) -> None:
        self.target, self.likelihood, self.seconds = target, -np.inf, list[float]()

    def on_train_batch_start(self, *_: Any) -> None:
        self.started = _clock()

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any) -> None:
        self.seconds.append(_clock() - self.started)
        if self.target < np.inf:
            self.likelihood = module.log_likelihood()
            trainer.should_stop = self.likelihood >= self.target


def _fit(path: str, race: Race, epochs: int, seed: int = 0, **model: Any) -> int:
    data = TopicData(path, min_count=1, format="text", seed=seed)
    module = TopicModel.for_data(data, beta=BETA, tokenizer="whitespace", examples=0, **model)
    quiet_trainer(max_epochs=epochs, callbacks=[race]).fit(module, data)
    return len(data.stages["train"])


def _tomotopy(path: str, topics: int, alpha: float, iterations: int, seed: int) -> tuple[float, float]:
    model = import_extra("tomotopy", "dev").LDAModel(k=topics, alpha=alpha, eta=BETA, seed=seed)
    model.optim_interval = 0  # or it would learn alpha
    with open(path, encoding="utf-8") as lines:
        for line in lines:
            model.add_doc(line.split())
    model.train(0, workers=torch.get_num_threads())
    started = _clock()
    model.train(iterations, workers=torch.get_num_threads())
    return _clock() - started, model.ll_per_word


def run(settings: Settings) -> Iterator[Result]:
    tokens, rounds = (5000, 1) if settings.quick else (1_000_000, 3)
    with text_file(settings.data, tokens) as path:
        for topics, alpha, iterations in CASES[: 1 if settings.quick else None]:
            if not settings.wants(case := f"k{topics}_time_to_likelihood"):
                continue
            _fit(path, Race(), 1, num_topics=topics)  # loads the kernels
            ours, peer, sweeps = [], [], []
            for seed in range(1, rounds + 1):
                seconds, target = _tomotopy(path, topics, alpha, iterations, seed)
                _fit(path, race := Race(target), 20 * iterations, seed, num_topics=topics, alpha=alpha)
                ours.append(sum(race.seconds) if race.likelihood >= target else np.inf)
                peer.append(seconds)
                sweeps.append(len(race.seconds))
            notes = {
                "log_likelihood_per_token": round(target, 4),
                "our_iterations": statistics.median(sweeps),
                "peer_instructions": import_extra("tomotopy", "dev").isa,
            }
            yield result(
                case, statistics.median(ours), statistics.median(peer), "s", lower_wins=True, **notes
            )

        if settings.wants(case := "info_k100000_cost_against_k1000"):
            costs: dict[int, list[float]] = {100_000: [], 1000: []}
            for topics in list(costs) * rounds:
                count = _fit(
                    path, race := Race(), 12, num_topics=topics, alpha=50 / topics, sampler="metropolis"
                )
                costs[topics].append(statistics.median(race.seconds[2:]) / count * 1e9)
            yield result(case, *map(statistics.median, costs.values()), "ns/token", lower_wins=True)

    if settings.wants("info_two_workers") and not settings.quick:
        with text_file(settings.data, 6_000_000) as path:
            data = TopicData(path, format="text")
            yield from on_workers(
                lambda: TopicModel.for_data(data, num_topics=1000, alpha=0.05, examples=0), data, 9
            )
