"""A teacher's outputs for texts, each computed once and then kept on disk."""

import hashlib
import logging
import uuid
from collections.abc import Sequence

import numpy as np
import torch

from lightning_lm.core.batching import by_length
from lightning_lm.errors import UserError, check_choice
from lightning_lm.io import storage
from lightning_lm.io.progress import progress_bar
from lightning_lm.io.storage import Location
from lightning_lm.store.families import family_of
from lightning_lm.store.folder import weights_digest
from lightning_lm.store.loader import open_model, refuse_subclass
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.language import other_language
from lightning_lm.tasks.classification.runner import TextRunner
from lightning_lm.tasks.classification.texts import Text

log = logging.getLogger(__name__)
#: Rows in one file of the cache. An interruption loses at most that many.
SHARD_ROWS = 4096
_DTYPES = {
    "auto": "float32",
    "fp32": "float32",
    "bf16": "bfloat16",
    "bf16_true": "bfloat16",
    "fp16": "float16",
    "fp16_master": "float16",
}


class Teacher:
    """Any classifier or encoder of texts that `lightning_lm.load` opens.

    Args:
        learn: "labels" or "embeddings". By default labels, if the teacher has any.
        accelerator: With `precision`, as in a hardware file. Where the student has a TPU, it takes the CPU.
    """

    def __init__(
        self,
        checkpoint: Location,
        learn: str | None = None,
        accelerator: str = "cpu",
        precision: str = "fp32",
        batch_size: int = 64,
    ) -> None:
        model = open_model(checkpoint)
        if model.card.model_class:  # `model._target_` would name the student
            raise UserError(
                f"teacher={checkpoint} was saved by {model.card.model_class}, and a class of your own cannot "
                "teach. Label the texts with predict and model_class=, and train on that file."
            )
        refuse_subclass(model.card, checkpoint)
        predictor = family_of(model.card.family).part("predictor").from_stored(model)
        if not isinstance(predictor.runner, TextRunner):
            raise UserError(
                f"teacher={checkpoint} is of the family {model.card.family}. "
                "Give a classifier or an encoder of texts."
            )
        check_choice("data.teacher_precision", precision, _DTYPES)
        on_gpu, dtype = accelerator in ("auto", "gpu") and torch.cuda.is_available(), _DTYPES[precision]
        self.predictor = predictor.to("cuda" if on_gpu else "cpu", dtype)
        self.card, self.batch_size = model.card, batch_size
        self.pairs = bool(self.card.arguments.get("pairs"))
        classifies = "labels" in self.card.arguments
        if learn is None:
            learn = "labels" if classifies else "embeddings"
        if learn == "labels" and not classifies:
            raise UserError(f"teacher={checkpoint} has no labels to teach. Set data.learn=embeddings.")
        #: None where the student learns embeddings.
        self.labels: Labels | None = None
        if learn == "labels":
            self.labels = Labels.checked(self.card.arguments["labels"], self.card.arguments.get("task"))
        #: Above which probabilities it answers with a class.
        self.thresholds: list[float] | None = self.card.arguments.get("thresholds") if self.labels else None
        self.weights_digest = weights_digest(model.weights)
        # A teacher that was trained again, or given other arguments, is asked again.
        arguments = _key(repr(sorted(self.card.arguments.items())))
        self.cache = storage.cache_folder("teachers") / f"{self.weights_digest}-{arguments:x}-{learn}-{dtype}"

    def compute(self, texts: Sequence[Text]) -> np.ndarray:
        """Probabilities, a regression's values or embeddings [texts, outputs], without the cache."""
        if self.labels is None:
            return self.predictor.embed(texts, batch_size=self.batch_size)
        logits = self.predictor.logits(texts, batch_size=self.batch_size)
        return self.labels.probabilities(logits).float().numpy()

    def fill_cache(self, texts: Sequence[Text]) -> None:
        """Compute the outputs that the cache lacks."""
        known: set[int] = set()
        for shard in self.cache.glob("*.npz"):
            with np.load(shard) as content:
                known.update(content["keys"].tolist())
        missing = list({key: text for text in texts if (key := _key(text)) not in known}.values())
        if not missing:
            return
        log.info(
            "The teacher reads %s new texts. Its outputs are kept in %s", f"{len(missing):,}", self.cache
        )
        with progress_bar("text", len(missing), desc="Teacher") as bar:
            for start in range(0, len(missing), SHARD_ROWS):
                self._write_shard(texts := missing[start : start + SHARD_ROWS])
                bar.update(len(texts))

    def _write_shard(self, texts: Sequence[Text]) -> None:
        batches = by_length(list(map(self.predictor.encoder.length, texts)), self.batch_size)
        outputs = np.concatenate([self.compute([texts[row] for row in rows]) for rows in batches])
        if not np.isfinite(outputs).all():
            raise UserError("The teacher's outputs are not finite. Try data.teacher_precision=fp32.")
        keys = np.array([_key(texts[row]) for row in np.concatenate(batches)], np.uint64)
        with storage.atomic_file(self.cache / f"{uuid.uuid4().hex}.npz") as file:
            np.savez(file, keys=keys, outputs=outputs)

    def _check_languages(self, texts: Sequence[Text]) -> None:
        """A stray row in a hundred does no harm. More would teach the student the teacher's guesses."""
        others = [name for text in texts if (name := other_language(text, self.card.languages))]
        if len(others) > max(1, len(texts) // 100):
            raise UserError(
                f"The teacher reads only {self.card.languages}, and {len(others):,} of {len(texts):,} "
                f"texts are in another language, such as {others[0]}. Leave them out, or change teacher."
            )

    def outputs(self, texts: Sequence[Text]) -> np.ndarray:
        """What `compute` gives, by way of the cache."""
        if self.labels is not None:
            self._check_languages(texts)
        self.fill_cache(texts)
        wanted = np.array([_key(text) for text in texts], np.uint64)
        distinct, places = np.unique(wanted, return_inverse=True)
        outputs = np.empty((len(distinct), self.compute(texts[:1]).shape[1]), np.float32)
        for shard in self.cache.glob("*.npz"):
            with np.load(shard) as content:
                _, here, there = np.intersect1d(distinct, content["keys"], True, return_indices=True)
                outputs[here] = content["outputs"][there]
        return outputs[places]


def _key(text: Text) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(text).encode(), digest_size=8).digest(), "little")
