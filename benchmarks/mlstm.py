"""`bench suite=mlstm`: the tuned recurrence against a per-step baseline, at batch 32 and window 128."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_lm.io.texts import read_texts
from lightning_lm.models.mlstm.network import ByteConfig, ByteNetwork
from lightning_lm.models.mlstm.predictor import LanguageModelPredictor
from lightning_lm.store.card import Card

from . import mlstm_baseline as baseline
from .harness import Result, Settings, median_seconds, peak_megabytes, result

log = logging.getLogger("lightning_lm.benchmarks")
BATCH = 32


def run(settings: Settings) -> Iterator[Result]:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    texts = _sentences(settings)
    for size in (32,) if settings.quick else (512, 1024):
        torch.manual_seed(0)
        network = ByteNetwork(ByteConfig(size)).to(device)
        values = torch.randint(256, (9 if settings.quick else 129, BATCH), device=device)
        yield from _training(settings, network, values)
        if settings.wants(f"featurize_h{size}"):
            yield _featurizing(network, texts)


def _step(
    model: nn.Module, forward: Callable[[Tensor], Tensor], values: Tensor, dtype: torch.dtype | None = None
) -> None:
    with torch.autocast(values.device.type, dtype, enabled=dtype is not None):
        loss = F.cross_entropy(forward(values[:-1]).flatten(0, 1), values[1:].flatten())
    loss.backward()
    model.zero_grad()


def _training(settings: Settings, network: ByteNetwork, values: Tensor) -> Iterator[Result]:
    size, count, device = network.rnn.hidden_size, values[1:].numel(), values.device
    ours = partial(_step, network, lambda window: network(window)[0], values)
    peer = partial(_step, network, partial(baseline.logits, network), values)
    if settings.wants(f"train_h{size}", f"info_lstm_h{size}", f"info_peak_share_h{size}"):
        parts = nn.ModuleList([nn.Embedding(256, 64), nn.LSTM(64, size), nn.Linear(size, 256)]).to(device)
        lstm = partial(_step, parts, lambda window: parts[2](parts[1](parts[0](window))[0]), values)
        side = 4 * size if settings.quick else 2048
        square = torch.randn(side, side, device=device)
        work: dict[str, Any] = {
            "ours": ours,
            "peer": peer,
            "lstm": lstm,
            "peak": partial(torch.mm, square, square),
        }
        if device.type == "cuda":
            work |= {"fp16": partial(ours, torch.float16), "bf16": partial(ours, torch.bfloat16)}
        seconds = median_seconds(
            work, rounds=7, warm_up=6 if device.type == "cuda" else 1
        )  # past graph capture
        rate = {name: count / time for name, time in seconds.items()}
        yield result(f"train_h{size}", rate["ours"], rate["peer"], "bytes/s")
        yield result(f"info_lstm_h{size}", rate["ours"], rate["lstm"], "bytes/s")
        flops = 6 * (5 * size + 256) * size  # a byte, forward and backward
        yield result(
            f"info_peak_share_h{size}",
            flops * rate["ours"] / 1e9,
            2 * side**3 / seconds["peak"] / 1e9,
            "GFLOP/s",
        )
        for half in sorted(rate.keys() & {"fp16", "bf16"}):
            yield result(f"info_{half}_over_fp32_h{size}", rate[half], rate["ours"], "bytes/s")
    if settings.wants(f"memory_h{size}"):
        peaks = [peak_megabytes(step, device.type) for step in (ours, peer)]
        yield result(f"memory_h{size}", peaks[0], peaks[1], "MB", lower_wins=True)


def _sentences(settings: Settings) -> list[str]:
    count = 40 if settings.quick else 384
    if settings.data is not None:
        return list(read_texts(settings.data, labels=False).texts[:count])
    log.info(
        "With no data.train, the featurized texts are random, with lengths like those of SST's sentences."
    )
    random = np.random.default_rng(0)
    lengths = (255 * random.beta(2.2, 3.4, count)).astype(int) + 1  # mean 101, at most 255
    return [random.integers(97, 123, length, dtype=np.uint8).tobytes().decode() for length in lengths]


def _featurizing(network: ByteNetwork, texts: list[str]) -> Result:
    predictor = LanguageModelPredictor(network, Card("mlstm_lm"))

    def unsorted() -> np.ndarray:
        batches = [predictor.encode(texts[start : start + BATCH]) for start in range(0, len(texts), BATCH)]
        inputs = [[tensor.to(predictor.device) for tensor in batch.values()] for batch in batches]
        return torch.cat([baseline.final_cells(network, *batch) for batch in inputs]).cpu().numpy()

    features: dict[str, np.ndarray] = {}
    work = {
        "ours": lambda: features.update(ours=predictor.embed(texts, batch_size=BATCH)),
        "peer": lambda: features.update(peer=unsorted()),
    }
    seconds = median_seconds(work, rounds=3, warm_up=0)
    np.testing.assert_allclose(features["ours"], features["peer"], atol=1e-3)
    rates = [len(texts) / seconds[name] for name in work]
    return result(f"featurize_h{network.rnn.hidden_size}", rates[0], rates[1], "texts/s")
