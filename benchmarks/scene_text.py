"""`bench suite=scene_text`: full-size CRNN and TRBA against the original's design, at batch 32.

The peer reads through ONNX Runtime at our precision, and trains eagerly with torch's fused Adam.
Both sides have the same random weights. So attention seldom meets its end token, and gains nothing here
from stopping early.
"""

import io
import random
from collections.abc import Iterator
from functools import partial
from typing import Any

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
from lightning_lm.tasks.pictures.charset import ALPHANUMERIC, Charset
from lightning_lm.tasks.pictures.fonts import bundled_fonts
from lightning_lm.tasks.pictures.synthetic import SyntheticWords
from lightning_lm.tasks.pictures.vocabulary import manual_words

from .harness import Result, Settings, median_seconds, result, stock_session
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
        rounds = 1 if settings.quick else 9 if name == "crnn" else 5
        if settings.wants(f"infer_fp32_{name}", f"infer_int8_{name}", f"info_export_{name}"):
            yield from _inference(name, *_pair(name, settings), images, rounds, settings)
        if settings.wants(f"train_{name}"):
            yield _training(name, *_pair(name, settings), images, texts, rounds)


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
    onnx, inputs = import_extra("onnx", "onnx"), pixels(images)
    with quiet():
        file = io.BytesIO()
        example = (torch.from_numpy(inputs),)
        torch.onnx.export(peer.eval(), example, file, input_names=["images"], dynamo=False)  # type: ignore[arg-type]
    model, graph = RecognizerPredictor(ours.fold_norms(), Card("scene_text")), file.getvalue()
    work: dict[str, Any] = {f"infer_fp32_{name}": partial(model.predict, images)}
    if settings.wants(f"info_export_{name}"):
        work[f"info_export_{name}"] = partial(model.from_graph(onnx_graph(model)).predict, images)
    yield from _against(partial(peer.read, images, stock_session(graph)), work, settings, rounds, len(images))
    if settings.wants(f"infer_int8_{name}"):
        graph = with_int8_convolutions(onnx.load_from_string(graph), [inputs]).SerializeToString()
        work = {f"infer_int8_{name}": partial(model.predict, images, int8=True)}
        yield from _against(
            partial(peer.read, images, stock_session(graph)), work, settings, rounds, len(images)
        )


def _against(
    peer: Any, work: dict[str, Any], settings: Settings, rounds: int, count: int
) -> Iterator[Result]:
    if work := {case: each for case, each in work.items() if settings.wants(case)}:
        seconds = median_seconds({**work, "peer": peer}, rounds)
        for case in work:
            yield result(case, count / seconds[case], count / seconds["peer"], "images/s")


def _training(
    name: str,
    ours: SceneTextNetwork,
    peer: Baseline,
    images: list[Image.Image],
    texts: list[str],
    rounds: int,
) -> Result:
    """Forward, backward, clipping and an Adam step."""
    batch = to_batch([ours.preprocess(image) for image in images])
    plain = torch.empty(batch.shape).copy_(batch)
    labels = pad_sequence([torch.tensor(ours.charset.encode(text)) for text in texts], True, -1)

    def step(model: torch.nn.Module, optimizer: torch.optim.Optimizer, loss: Any) -> None:
        optimizer.zero_grad()
        loss().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 5.0)
        optimizer.step()

    work = {
        "ours": partial(
            step,
            ours,
            FusedAdam(ours.parameters(), 1e-4),
            lambda: ours.head.loss(ours(batch, labels), labels),
        ),
        "peer": partial(
            step, peer, torch.optim.Adam(peer.parameters(), 1e-4, fused=True), lambda: peer.loss(plain, texts)
        ),
    }
    seconds = median_seconds(work, rounds)
    return result(f"train_{name}", len(images) / seconds["ours"], len(images) / seconds["peer"], "images/s")
