"""`bench suite=xlnet`: our network against transformers', at base size, with the same weights and inputs."""

import copy
import io
import logging
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_lm.core.export.exportable import int8_graph
from lightning_lm.core.export.int8 import quiet
from lightning_lm.core.runner import TorchRunner
from lightning_lm.errors import import_extra
from lightning_lm.io.texts import read_texts
from lightning_lm.models.xlnet.convert import from_transformers
from lightning_lm.models.xlnet.network import XLNet
from lightning_lm.models.xlnet.predictor import XLNetPredictor
from lightning_lm.models.xlnet.settings import XLNetSettings
from lightning_lm.models.xlnet.tokenizer import CLS_SEGMENT, train_vocabulary
from lightning_lm.run.hardware import cpu_computes_in
from lightning_lm.store.card import Card

from .harness import Result, Settings, against_fastest, median_seconds, peak_megabytes, result, stock_engines

log = logging.getLogger("lightning_lm.benchmarks")
BATCH, VOCAB_SIZE = 8, 32000
Batch = dict[str, Tensor]


class Peer(nn.Module):
    """transformers' classifier with its default dropout, which is ours too, and without its memory."""

    def __init__(self, width: int, layers: int, heads: int) -> None:
        super().__init__()
        transformers = import_extra("transformers", "hf")
        config = transformers.XLNetConfig(d_model=width, n_layer=layers, n_head=heads, d_inner=4 * width)
        self.model = transformers.XLNetForSequenceClassification(config)

    def forward(self, batch: Batch) -> Tensor:
        inputs = {"token_type_ids": batch["segments"], "attention_mask": batch["mask"].float()}
        return self.model(batch["ids"], **inputs, use_mems=False).logits


def run(settings: Settings) -> Iterator[Result]:
    torch.manual_seed(0)
    device = settings.device
    width, layers, heads = (16, 2, 2) if settings.quick else (768, 12, 12)
    peer = Peer(width, layers, heads).to(device)
    ours = XLNet(XLNetSettings(hidden_size=width, num_layers=layers, num_heads=heads)).to(device)
    ours.load_state_dict(from_transformers(peer.model.state_dict(), layers))

    if device != "cpu":
        yield from _on_gpu(settings, ours, peer)
        return
    cases = {"infer_64": (64, "f32"), "infer_128": (128, "f32")}
    cases |= {"bf16_128": (128, "bf16")} if cpu_computes_in("bf16") else {}
    for case, (length, precision) in cases.items():
        if settings.wants(case):
            yield from _inference(case, ours.eval(), peer.eval(), _batch(BATCH, length, device), precision)
    if settings.wants("int8_64", "int8_128"):
        yield from _int8(settings, ours.eval(), peer.eval())
    if settings.wants("train_128"):
        yield from _training(settings, ours.train(), peer.train(), _batch(BATCH, 128, device))
    if settings.wants("memory_512", "info_memory_no_checkpointing_512"):
        yield from _memory(ours.train(), peer.train(), _batch(1, 512, device))
    if settings.wants("info_padding_128"):
        yield _padding(ours.eval(), _sentences(settings))


def _exported(peer: Peer, batch: Batch) -> bytes:
    with quiet():
        torch.onnx.export(peer, (batch, {}), file := io.BytesIO(), input_names=list(batch), dynamo=False)  # type: ignore[arg-type]
    return file.getvalue()


def _in_engines(graph: bytes, batch: Batch, precision: str = "f32") -> dict[str, Any]:
    return {name: partial(run, _arrays(batch)) for name, run in stock_engines(graph, precision).items()}


def _arrays(batch: Batch) -> dict[str, Any]:
    return {name: tensor.numpy() for name, tensor in batch.items()}


def _training(settings: Settings, ours: XLNet, peer: Peer, batch: Batch) -> list[Result]:
    """Against the faster of transformers as it is and with its layers compiled."""
    peers = {"eager": partial(_step, peer, batch)}
    if not settings.quick:
        for layer in (twin := copy.deepcopy(peer)).model.transformer.layer:
            layer.compile(dynamic=False)
        peers["compiled"] = partial(_step, twin, batch)
    return against_fastest({"train_128": partial(_step, ours, batch)}, peers, BATCH, "texts/s", rounds=3)


def _inference(case: str, ours: XLNet, peer: Peer, batch: Batch, precision: str) -> list[Result]:
    """Against the fastest of transformers itself and its export in the stock engines."""
    expected, peers = _infer(ours, batch), _in_engines(_exported(peer, batch), batch, precision)
    peers["transformers"] = partial(_infer, peer, batch)
    with torch.autocast("cpu", torch.bfloat16, enabled=(half := precision == "bf16")):
        runner = TorchRunner(ours, ours)
        runner.to(dtype=torch.bfloat16 if half else None)
        for work in (own := partial(runner, batch), *peers.values()):  # which is also the warm-up
            torch.testing.assert_close(
                torch.as_tensor(work()).float(), expected, rtol=0, atol=0.1 if half else 1e-4
            )
        return against_fastest({case: own}, peers, BATCH, "texts/s", rounds=9, warm_up=0)


def _on_gpu(settings: Settings, ours: XLNet, peer: Peer) -> Iterator[Result]:
    """Under autocast: eagerly, and then with every layer of both sides compiled."""
    rounds = {"rounds": 1, "warm_up": 0} if settings.quick else {"rounds": 7, "warm_up": 1, "calls": 5}
    half = torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    rows = 2 if settings.quick else 32
    if settings.wants("memory_512", "info_memory_no_checkpointing_512"):
        with torch.autocast("cuda", half, cache_enabled=False):
            memory = list(_memory(ours.train(), peer.train(), _batch(rows, 512, settings.device)))
        yield from memory

    def in_half(function: Any, model: nn.Module, batch: Batch) -> None:
        with torch.autocast("cuda", half):
            function(model, batch)

    for way in ("info_eager_", ""):
        if not (way or settings.quick):
            for layer in (*ours.layers, *peer.model.transformer.layer):
                layer.compile(dynamic=False)
        for (job, function), length in product({"infer": _infer, "train": _step}.items(), (128, 512)):
            if settings.wants(case := f"{way}{job}_{length}"):
                torch.compiler.reset()  # or the cases would share the limit on recompiling
                batch = _batch(rows, length, settings.device)
                work = [
                    partial(in_half, function, model.train(job == "train"), batch) for model in (ours, peer)
                ]
                yield _timed(case, work, rows, **rounds)


def _int8(settings: Settings, ours: XLNet, peer: Peer) -> Iterator[Result]:
    """Our export in ONNX Runtime, which is what `int8=true` runs, against the fastest dynamic int8."""
    from onnxruntime.quantization import quantize_dynamic

    graph = int8_graph(_predictor(ours, _sentences(settings)))
    with warnings.catch_warnings(action="ignore"):  # torch has deprecated it, and has no other built in
        quantized = torch.ao.quantization.quantize_dynamic(peer, {nn.Linear})
    for length in (64, 128):
        batch = _batch(BATCH, length, "cpu")
        with tempfile.TemporaryDirectory() as folder, quiet():
            (path := Path(folder, "peer.onnx")).write_bytes(_exported(peer, batch))
            quantize_dynamic(path, path)
            peers = _in_engines(path.read_bytes(), batch) | {"torch": partial(_infer, quantized, batch)}
        yield from against_fastest(
            {f"int8_{length}": partial(graph, _arrays(batch))}, peers, BATCH, "texts/s"
        )


def _predictor(network: XLNet, sentences: list[str]) -> XLNetPredictor:
    arguments = {"tokenizer": train_vocabulary(sentences, VOCAB_SIZE, False), "vocab_size": VOCAB_SIZE}
    return XLNetPredictor(network, Card("xlnet", {**arguments, "max_length": 128, "labels": ["0", "1"]}))


def _batch(rows: int, length: int, device: str) -> Batch:
    """Full rows, so that nothing is gained on padding."""
    ids = torch.randint(9, VOCAB_SIZE, (rows, length), generator=torch.Generator().manual_seed(0))
    segments = torch.zeros_like(ids)
    segments[:, -1] = CLS_SEGMENT
    return {"ids": ids.to(device), "segments": segments.to(device), "mask": (ids > 0).to(device)}


@torch.inference_mode()
def _infer(model: nn.Module, batch: Batch) -> Tensor:
    return model(batch)


def _step(model: nn.Module, batch: Batch, keep_gradients: bool = False) -> None:
    F.cross_entropy(model(batch), batch["ids"][:, 0] % 2).backward()
    model.zero_grad(set_to_none=not keep_gradients)


def _timed(case: str, work: list[Any], rows: int, **rounds: int) -> Result:
    seconds = median_seconds(dict(zip(("ours", "peer"), work, strict=True)), **rounds)
    return result(case, rows / seconds["ours"], rows / seconds["peer"], "texts/s")


def _memory(ours: XLNet, peer: Peer, batch: Batch) -> Iterator[Result]:
    """The gradients exist beforehand, so a peak is the activations and one weight's gradient in passing."""

    def peak(model: nn.Module) -> float:
        for parameter in model.parameters():
            parameter.grad = torch.zeros_like(parameter)
        return peak_megabytes(partial(_step, model, batch, True), batch["ids"].device.type)

    theirs = peak(peer)  # transformers' XLNet has no checkpointing
    for case, checkpointing in (("memory_512", True), ("info_memory_no_checkpointing_512", False)):
        ours.activation_checkpointing = checkpointing
        yield result(case, peak(ours), theirs, "MB", lower_wins=True)


def _sentences(settings: Settings) -> list[str]:
    if settings.data is not None:
        return list(read_texts(settings.data, labels=False).texts[:8000])
    log.info("With no data.train, the sentences are those of Python's language reference.")
    prose = " ".join(" ".join(topics.values()).split())
    return re.findall(r"(?<=\. )[A-Z][\w ,’'()-]{20,}\.", prose)[: 100 if settings.quick else None]


def _padding(network: XLNet, sentences: list[str]) -> Result:
    """Our own network on both sides: `predict`, against rows padded to 128 as the original pads them."""
    predictor = _predictor(network, sentences)
    texts = sentences[:: max(1, len(sentences) // 24)][:24]

    def fixed() -> None:
        for start in range(0, len(texts), BATCH):
            batch = predictor.encode(texts[start : start + BATCH])
            del batch["truncated"]
            _infer(
                network, {k: F.pad(v, (128 - v.shape[1], 0)).to(predictor.device) for k, v in batch.items()}
            )

    work: list[Callable[[], Any]] = [partial(predictor.predict, texts, batch_size=BATCH), fixed]
    tokens = predictor.encode(texts)["mask"].sum().item() / len(texts)
    return {
        **_timed("info_padding_128", work, len(texts), rounds=3, warm_up=0),
        "mean_tokens": round(tokens, 1),
    }
