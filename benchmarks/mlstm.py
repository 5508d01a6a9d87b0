"""`bench suite=mlstm`: training against a per-step baseline, and the zoo's classifier against its export."""

import copy
import logging
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_lm import load
from lightning_lm.core.export.exportable import onnx_graph
from lightning_lm.io.texts import read_texts
from lightning_lm.models.mlstm import cuda_gates
from lightning_lm.models.mlstm.network import ByteNetwork
from lightning_lm.models.mlstm.predictor import LanguageModelPredictor
from lightning_lm.models.mlstm.settings import MLSTMSettings
from lightning_lm.run.timing.flops import peak_flops
from lightning_lm.store.card import Card
from lightning_lm.torch_internals import clear_cublas_workspaces

from . import mlstm_baseline as baseline
from .harness import (
    Result,
    Settings,
    against_fastest,
    median_seconds,
    peak_megabytes,
    reserved_megabytes,
    result,
    stock_session,
)
from .mlstm_launches import launches_per_step

log = logging.getLogger("lightning_lm.benchmarks")
BATCH, SENTIMENT = 32, "mlstm-sentiment-large"
FIRST_ANSWER = f"""
import os, tempfile, time, torch
imported = time.process_time()
with tempfile.TemporaryDirectory() as os.environ["LIGHTNING_LM_CACHE"]:
    import lightning_lm
    lightning_lm.load("{SENTIMENT}").predict("Worth every minute.")
    print(time.process_time(), imported)
"""


def run(settings: Settings) -> Iterator[Result]:
    device, texts = settings.device, _sentences(settings)
    sizes = (512, 1024) if device == "cpu" else (1024, 4096)
    if device != "cpu" and settings.wants("launches_forward", "launches_training"):
        yield from _launches(torch.device(device))
    for size in (32,) if settings.quick else sizes:
        torch.manual_seed(0)
        network = ByteNetwork(MLSTMSettings(hidden_size=size)).to(device)
        values = torch.randint(
            256, (9 if settings.quick else 129, BATCH if device == "cpu" else 128), device=device
        )
        yield from (_training if device == "cpu" else _training_on_gpu)(settings, network, values)
        if settings.wants(f"featurize_h{size}"):
            yield _featurizing(network, texts)
    for size in (256, 128) if device == "cpu" and not settings.quick else ():
        if settings.wants(case := f"info_lstm_h{size}"):  # in the default recipe's 64 windows of 64 bytes
            steps = _steps(ByteNetwork(MLSTMSettings(hidden_size=size)), torch.randint(256, (65, 64)))
            yield from against_fastest(
                {case: steps["ours"]}, {"nn.LSTM": steps["lstm"]}, 4096, "bytes/s", rounds=15
            )
    if device == "cpu" and settings.wants("predict_one", "predict_batch", "info_predict_int8"):
        yield from _predicting(settings, texts)
    if device == "cpu" and settings.wants(case := "info_against_general"):
        ours, peer = (partial(load(name).predict, texts) for name in (SENTIMENT, "mlstm-sentiment-general"))
        yield from against_fastest({case: ours}, {"mlstm-sentiment-general": peer}, len(texts), "texts/s")
    if device == "cpu" and settings.wants("first_answer"):
        yield _first_answer(1 if settings.quick else 5)


def _first_answer(rounds: int) -> Result:
    """The CPU time of a new process with an empty cache, against the target of 1.6 times `import torch`."""
    runs = [subprocess.check_output([sys.executable, "-c", FIRST_ANSWER]).split() for _ in range(rounds)]
    ours, imported = (statistics.median(map(float, column)) for column in zip(*runs, strict=True))
    return result(
        "first_answer", ours, 1.6 * imported, "s", lower_wins=True, over_import=round(ours / imported, 2)
    )


def _launches(device: torch.device) -> Iterator[Result]:
    """Against the plain path, which a card without Triton takes. Graphs are left out, as they hide both."""
    with torch.cuda.device(device):
        kernels = cuda_gates.kernels_for(device, torch.float16, 32)
    ours, plain = (launches_per_step(each, device, torch.float16) for each in (kernels, cuda_gates.PLAIN))
    for name in ours:
        yield result(
            f"launches_{name}", ours[name], plain[name], "a step", lower_wins=True, kernels=kernels.name
        )


def _step(
    model: nn.Module, forward: Callable[[Tensor], Tensor], values: Tensor, dtype: torch.dtype | None = None
) -> None:
    with torch.autocast(values.device.type, dtype, enabled=dtype is not None):
        loss = F.cross_entropy(forward(values[:-1]).flatten(0, 1), values[1:].flatten())
    loss.backward()
    model.zero_grad()


def _steps(network: ByteNetwork, values: Tensor) -> dict[str, Any]:
    """Ours, the baseline's, and that of torch's LSTM of the same size."""
    size = network.rnn.hidden_size
    parts = nn.ModuleList([nn.Embedding(256, 64), nn.LSTM(64, size), nn.Linear(size, 256)]).to(values.device)
    return {
        "ours": partial(_step, network, lambda window: network(window)[0], values),
        "peer": partial(_step, network, partial(baseline.logits, network), values),
        "lstm": partial(_step, parts, lambda window: parts[2](parts[1](parts[0](window))[0]), values),
    }


def _training(settings: Settings, network: ByteNetwork, values: Tensor) -> Iterator[Result]:
    size, work = network.rnn.hidden_size, _steps(network, values)
    if settings.wants(*(f"{case}_h{size}" for case in ("train", "info_lstm", "info_peak_share"))):
        rate = {name: values[1:].numel() / time for name, time in median_seconds(work, rounds=7).items()}
        yield result(f"train_h{size}", rate["ours"], rate["peer"], "bytes/s")
        yield result(f"info_lstm_h{size}", rate["ours"], rate["lstm"], "bytes/s")
        flops = 6 * (5 * size + 256) * size  # a byte, forward and backward
        if peak := peak_flops(values.device, "32-true"):
            yield result(f"info_peak_share_h{size}", flops * rate["ours"] / 1e9, peak / 1e9, "GFLOP/s")
    if settings.wants(f"memory_h{size}"):
        peaks = [peak_megabytes(work[name]) for name in ("ours", "peer")]
        yield result(f"memory_h{size}", peaks[0], peaks[1], "MB", lower_wins=True)


def _training_on_gpu(settings: Settings, network: ByteNetwork, values: Tensor) -> Iterator[Result]:
    """In fp16, since autocast gives cuDNN no other half precision."""
    size, count = network.rnn.hidden_size, values[1:].numel()
    steps: dict[str, Any] = {
        name: partial(step, torch.float16) for name, step in _steps(network, values).items()
    }
    if settings.wants(f"memory_h{size}"):  # first, so that our graphs and their buffers are made within it
        peer, ours = (reserved_megabytes(steps[name]) for name in ("peer", "ours"))
        yield result(f"memory_h{size}", ours, peer, "MB", lower_wins=True)
    cases = {f"train_h{size}": "tuned", f"info_train_eager_h{size}": "peer", f"cudnn_h{size}": "lstm"}
    if settings.wants(*cases):
        twin, cell = (
            copy.deepcopy(network),
            baseline.cell if settings.quick else torch.compile(baseline.cell, dynamic=False),
        )
        steps["tuned"] = _replayed(
            partial(_step, twin, partial(baseline.logits, twin, cell=cell), values, torch.float16)
        )
        seconds = median_seconds(steps, rounds=1 if settings.quick else 7, calls=3)
        for case, peer_name in cases.items():
            yield result(case, count / seconds["ours"], count / seconds[peer_name], "bytes/s")


def _replayed(step: Callable[[], None]) -> Callable[[], None]:
    """A whole step as one CUDA graph, which suits only windows of one shape."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step()
    clear_cublas_workspaces()  # so that the graph's pool owns the one that it records
    with torch.cuda.graph(graph, stream=stream):
        step()
    clear_cublas_workspaces()
    return graph.replay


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
    predictor, texts = LanguageModelPredictor(network, Card("mlstm_lm")), sorted(texts, key=len)

    def by_baseline() -> np.ndarray:
        batches = [
            predictor.encoder.arrays(texts[start : start + BATCH]) for start in range(0, len(texts), BATCH)
        ]
        inputs = [
            [torch.as_tensor(array).to(predictor.device) for array in batch.values()] for batch in batches
        ]
        return torch.cat([baseline.final_cells(network, *batch) for batch in inputs]).cpu().numpy()

    features: dict[str, np.ndarray] = {}
    work = {
        "ours": lambda: features.update(ours=predictor.embed(texts, batch_size=BATCH)),
        "peer": lambda: features.update(peer=by_baseline()),
    }
    seconds = median_seconds(work, rounds=3)
    np.testing.assert_allclose(features["ours"], features["peer"], atol=1e-3)
    rates = [len(texts) / seconds[name] for name in work]
    return result(f"featurize_h{network.rnn.hidden_size}", rates[0], rates[1], "texts/s")


def _predicting(settings: Settings, texts: list[str]) -> Iterator[Result]:
    """From texts to probabilities. The peer's batches are sorted by length, and of its best size."""
    model: Any = load(SENTIMENT)
    session = stock_session(onnx_graph(model).content)

    def by_export(rows: list[str], size: int) -> None:
        rows = sorted(rows, key=len)
        for start in range(0, len(rows), size):
            batch = model.encode(rows[start : start + size])
            session.run(None, {name: tensor.numpy() for name, tensor in batch.items()})

    rounds, singles = (1, texts[:2]) if settings.quick else (5, texts[:64])
    if settings.wants("predict_one"):
        work: dict[str, Callable[[], Any]] = {
            "ours": lambda: [model.predict(text) for text in singles],
            "peer": partial(by_export, singles, 1),
        }
        ours, peer = (1e3 * taken / len(singles) for taken in median_seconds(work, rounds).values())
        yield result("predict_one", ours, peer, "ms", lower_wins=True)
    cases = {"predict_batch": False, "info_predict_int8": True}
    work = {
        case: partial(model.predict, texts, int8=int8) for case, int8 in cases.items() if settings.wants(case)
    }
    peers = {f"batches of {size}": partial(by_export, texts, size) for size in (16, 32, 128)}
    yield from against_fastest(work, peers, len(texts), "texts/s", rounds=rounds)
