"""`bench suite=scene_text`: full-size CRNN and TRBA against plain eager fp32, at batch 32.

Both sides have the same random weights. So attention seldom meets its end token, and gains nothing here
from stopping early.
"""

import random
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from PIL import Image
from torch.nn.utils.rnn import pad_sequence

from lightning_lm.models.scene_text.convert import rename
from lightning_lm.models.scene_text.network import SceneTextConfig, SceneTextNetwork, to_batch
from lightning_lm.models.scene_text.predictor import SceneTextPredictor
from lightning_lm.plugins import FusedAdam
from lightning_lm.store.card import Card
from lightning_lm.tasks.pictures.charset import ALPHANUMERIC, Charset
from lightning_lm.tasks.pictures.fonts import bundled_fonts
from lightning_lm.tasks.pictures.synthetic import SyntheticWords
from lightning_lm.tasks.pictures.vocabulary import manual_words

from .harness import Result, Settings, median_seconds, result
from .scene_text_baseline import Baseline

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
        if settings.wants(f"infer_{name}", f"info_fp32_{name}"):
            yield from _inference(name, *_pair(name, settings), images, rounds, settings)
        if settings.wants(f"train_{name}"):
            yield _training(name, *_pair(name, settings), images, texts, rounds)


def _pair(name: str, settings: Settings) -> tuple[SceneTextNetwork, Baseline]:
    torch.manual_seed(0)
    channels, hidden = (16, 8) if settings.quick else (512, 256)
    peer = Baseline(ALPHANUMERIC, trba=name == "trba", channels=channels, hidden=hidden)
    ours = SceneTextNetwork(
        SceneTextConfig(
            ALPHANUMERIC, **MODELS[name], sequence="bilstm", channels=channels, hidden_size=hidden, width=100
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
    predict = partial(SceneTextPredictor(ours.fold_norms(), Card("scene_text")).predict, images)
    work: dict[str, Any] = {"peer": partial(peer.eval().read, images), f"info_fp32_{name}": predict}
    if settings.wants(f"infer_{name}"):
        work[f"infer_{name}"] = partial(predict, int8=True)
    rates = {case: len(images) / seconds for case, seconds in median_seconds(work, rounds).items()}
    for case in sorted(rates.keys() - {"peer"}):
        yield result(case, rates[case], rates["peer"], "images/s", int8=case.startswith("infer"))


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
            step, peer, torch.optim.Adam(peer.parameters(), 1e-4), lambda: peer.loss(plain, texts)
        ),
    }
    seconds = median_seconds(work, rounds)
    return result(f"train_{name}", len(images) / seconds["ours"], len(images) / seconds["peer"], "images/s")
