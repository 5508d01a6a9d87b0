"""word2vec against gensim: from a text file to vectors, with equal threads and settings."""

import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from lightning_lm.benchmarks.harness import Result, Settings, median_seconds, result
from lightning_lm.benchmarks.word_models import cache_in, on_workers, quiet_trainer, text_file

from lightning_lm import Word2Vec, WordVectorData
from lightning_lm.errors import import_extra


def _ours(path: str, method: str, kept: dict[str, Any]) -> None:
    with tempfile.TemporaryDirectory() as folder, cache_in(folder):  # so that every round reads the text
        data = WordVectorData(path, format="text")
        module = Word2Vec.for_data(data, method=method, subsample=1e-4, tokenizer="whitespace")
        quiet_trainer(max_epochs=3).fit(module, data)
    kept["ours"] = module.vocabulary.index, module.network.vectors.get()


def _gensim(path: str, method: str, from_file: bool, kept: dict[str, Any]) -> None:
    models = import_extra("gensim.models.word2vec", "dev")
    text = {"corpus_file": path} if from_file else {"sentences": models.LineSentence(path)}
    workers = torch.get_num_threads()
    vectors = models.Word2Vec(**text, sg=method == "skipgram", sample=1e-4, epochs=3, workers=workers).wv
    kept["peer"] = vectors.key_to_index, vectors.vectors


def _quality(path: str, index: dict[str, int], vectors: np.ndarray) -> float:
    """How often a rarer word is nearer to the next one in the text than to one from elsewhere."""
    with open(path, encoding="utf-8") as file:
        ids = np.array([index.get(word, 0) for word in file.read(5_000_000).split()])
    ids, centred = ids[ids >= min(200, len(index) // 4)], vectors - vectors.mean(0)
    directions = (centred / np.linalg.norm(centred, axis=1, keepdims=True))[ids[:200_000]]
    near, far = ((directions * np.roll(directions, shift, 0)).sum(1) for shift in (1, len(directions) // 2))
    return round(float((near > far).mean()), 3)


def run(settings: Settings) -> Iterator[Result]:
    tokens, rounds = (5000, 1) if settings.quick else (4_000_000, 3)
    with text_file(
        settings.data, tokens, longest=10_000
    ) as path:  # gensim would drop the rest of a longer line
        for method in ("skipgram", "cbow"):
            if not settings.wants(method):
                continue
            kept: dict[str, Any] = {}
            _ours(path, method, kept)  # loads the kernels
            modes = {"corpus_file": True, "sentences": False}
            work = {
                mode: partial(_gensim, path, method, from_file, kept) for mode, from_file in modes.items()
            }
            seconds = median_seconds({"ours": partial(_ours, path, method, kept), **work}, rounds, warm_up=0)
            mode = min(modes, key=seconds.__getitem__)
            quality = {f"{side}_quality": _quality(path, *model) for side, model in kept.items()}
            case = f"{method}_file_to_vectors"
            yield result(
                case, seconds["ours"], seconds[mode], "s", lower_wins=True, peer_input=mode, **quality
            )

    if settings.wants("info_two_workers") and not settings.quick:
        with text_file(settings.data, 17_000_000) as path:
            data = WordVectorData(path, format="text")
            yield from on_workers(lambda: Word2Vec.for_data(data), data, 4)
