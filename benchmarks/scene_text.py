"""`bench suite=scene_text`: full-size CRNN and TRBA against the original's design, at batch 32.

The peer reads in the faster stock engine at our precision. It trains with `channels_last` and fused Adam, the
faster of eagerly and with its convolutional stage compiled.
Both sides have the same random weights. So attention seldom meets its end token, and gains nothing here
from stopping early.
"""

import copy
import io
import random
from collections.abc import Iterator
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from PIL import Image
from torch.nn.utils.rnn import pad_sequence

from lightning_lm.core.export.exportable import onnx_graph
from lightning_lm.core.export.int8 import quiet, with_int8_convolutions
from lightning_lm.errors import import_extra
from lightning_lm.models.scene_text.convert import rename
from lightning_lm.models.scene_text.network import SceneTextNetwork, to_batch
from lightning_lm.models.scene_text.predictor import RecognizerPredictor
from lightning_lm.models.scene_text.settings import SceneTextSettings
from lightning_lm.plugins import FusedAdam
from lightning_lm.store.card import Card
from lightning_lm.tasks.pictures import winograd
from lightning_lm.tasks.pictures.charset import ALPHANUMERIC, Charset
from lightning_lm.tasks.pictures.fonts import bundled_fonts
from lightning_lm.tasks.pictures.synthetic import SyntheticWords
from lightning_lm.tasks.pictures.vocabulary import manual_words

from .harness import Result, Settings, against_fastest, stock_engines
from .scene_text_baseline import Baseline, pixels

MODELS: dict[str, dict[str, Any]] = {
    "crnn": {"rectifier": "none", "extractor": "vgg", "head": "ctc"},
    "trba": {"rectifier": "tps", "extractor": "resnet", "head": "attention"},
}


def run(settings: Settings) -> Iterator[Result]:
    words = SyntheticWords(
        Charset(ALPHANUMERIC), fonts=bundled_fonts(), words=manual_words(), fits=lambda text: len(text) <= 12
    )
    samples = [words.sample(random.Random(seed)) for seed in range(2 if settings.quick else 32)]
    images, texts = [image for image, _ in samples], [text for _, text in samples]
    for name in MODELS:
        rounds = 1 if settings.quick else 9 if name == "crnn" else 3
        if settings.wants(f"infer_fp32_{name}", f"infer_int8_{name}", f"info_export_{name}"):
            yield from _inference(name, *_pair(name, settings), images, rounds, settings)
        if settings.wants(case := f"info_winograd_{name}"):
            yield from _winograd(case, _pair(name, settings)[0].eval(), images, rounds)
        if settings.wants(f"train_{name}"):
            yield from _training(name, *_pair(name, settings), images, texts, rounds)


def _pair(name: str, settings: Settings) -> tuple[SceneTextNetwork, Baseline]:
    torch.manual_seed(0)
    channels, hidden = (16, 8) if settings.quick else (512, 256)
    peer = Baseline(ALPHANUMERIC, trba=name == "trba", channels=channels, hidden=hidden)
    ours = SceneTextNetwork(
        SceneTextSettings(
            charset=ALPHANUMERIC,
            **MODELS[name],
            sequence="bilstm",
            channels=channels,
            hidden_size=hidden,
            width=100,
        )
    )
    ours.load_state_dict(rename(peer.state_dict(), MODELS[name]["extractor"]))
    return ours, peer


def _inference(
    name: str,
    ours: SceneTextNetwork,
    peer: Baseline,
    images: list[Image.Image],
    rounds: int,
    settings: Settings,
) -> Iterator[Result]:
    """From Pillow images to texts and confidences."""

    def against(graph: bytes, work: dict[str, Any]) -> list[Result]:
        peers = {name: partial(peer.read, images, engine) for name, engine in stock_engines(graph).items()}
        wanted = {case: each for case, each in work.items() if settings.wants(case)}
        return against_fastest(wanted, peers, len(images), "images/s", rounds=rounds)

    onnx, inputs = import_extra("onnx", "onnx"), pixels(images)
    with quiet():
        file = io.BytesIO()
        example = (torch.from_numpy(inputs),)
        torch.onnx.export(peer.eval(), example, file, input_names=["images"], dynamo=False)  # type: ignore[arg-type]
    model, graph = RecognizerPredictor(ours.fold_norms(), Card("scene_text")), file.getvalue()
    work: dict[str, Any] = {f"infer_fp32_{name}": partial(model.predict, images)}
    if settings.wants(f"info_export_{name}"):
        work[f"info_export_{name}"] = partial(model.from_graph(onnx_graph(model)).predict, images)
    yield from against(graph, work)
    if settings.wants(f"infer_int8_{name}"):
        graph = with_int8_convolutions(onnx.load_from_string(graph), [inputs]).SerializeToString()
        yield from against(graph, {f"infer_int8_{name}": partial(model.predict, images, int8=True)})


def _winograd(case: str, network: SceneTextNetwork, images: list[Image.Image], rounds: int) -> list[Result]:
    """Our reading against itself with torch's convolutions."""
    read = partial(RecognizerPredictor(network.fold_norms(), Card("scene_text")).predict, images)
    plain = patch.object(winograd, "is_faster", lambda conv, x: False)(lambda: read())
    return against_fastest({case: read}, {"conv2d": plain}, len(images), "images/s", rounds=rounds)


def _training(
    name: str,
    ours: SceneTextNetwork,
    peer: Baseline,
    images: list[Image.Image],
    texts: list[str],
    rounds: int,
) -> list[Result]:
    """Forward, backward, clipping and an Adam step."""
    batch = to_batch([ours.preprocess(image) for image in images])
    labels = pad_sequence([torch.tensor(ours.charset.encode(text)) for text in texts], True, -1)

    def step(model: torch.nn.Module, optimizer: torch.optim.Optimizer, loss: Any) -> None:
        optimizer.zero_grad()
        loss().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()

    def peer_step(model: Baseline) -> Any:
        return partial(
            step,
            model,
            torch.optim.Adam(model.parameters(), 1e-4, fused=True),
            lambda: model.loss(batch, texts),
        )

    peers = {"eager": peer_step(peer.to(memory_format=torch.channels_last))}  # type: ignore[call-overload]
    if rounds > 1:
        (twin := copy.deepcopy(peer)).FeatureExtraction.ConvNet.compile()  # type: ignore[union-attr]
        peers["compiled"] = peer_step(twin)
    own = partial(
        step, ours, FusedAdam(ours.parameters(), 1e-4), lambda: ours.head.loss(ours(batch, labels), labels)
    )
    return against_fastest({f"train_{name}": own}, peers, len(images), "images/s", rounds=rounds)
