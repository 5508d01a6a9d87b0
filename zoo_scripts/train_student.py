"""Trains `mlstm-sentiment-large`: python zoo_scripts/train_student.py ROWS LABELS RUN

ROWS and LABELS are the folders of `student_texts.py` and `student_labels.py`. The network over words, the
mLSTM and the bag learn apart, each from the texts that it will read. Validation rows then set their weights.
The model is RUN/model. Run it again, with the same labels, to go on.
"""

import argparse
import random
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from fit_word_bag import WORD_ROWS, bag_matrix, fit_mixture, fit_table
from lightning.pytorch import LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint, TQDMProgressBar
from student_batches import Batches, Row, Variants, batch_of, passages, read_as, taught

from lightning_lm import MLSTMClassifier, UnitDistillation
from lightning_lm.core.batching import by_length
from lightning_lm.core.optimization import Schedule
from lightning_lm.models.mlstm.network import ClassifierNetwork, pad_bytes
from lightning_lm.models.mlstm.word_network import WordNetwork, word_keys
from lightning_lm.plugins import ExactResume, FusedAdam

START, LONG_BYTES, DROPOUT = "mlstm-sentiment-general", 300, 0.15


class WordTraining(LightningModule):
    rate = 1.0  # of the full learning rates

    def __init__(self, labels: Path) -> None:
        super().__init__()
        start = np.load(labels / "vectors.npz")
        self.network = WordNetwork(len(start["words"]), 3, DROPOUT)
        words = pad_bytes([word.encode() for word in start["words"]])
        self.network.choose_words([words])
        with torch.no_grad():
            # The noise tells apart the signs that the encoder does not know.
            table = self.network.vectors.weight.mul_(0.1)
            table[self.network.rows(word_keys(*words.values())[:, 1])] += torch.from_numpy(start["vectors"])

    def training_step(self, batch: dict[str, Any], batch_idx: int) -> torch.Tensor:
        loss = F.cross_entropy(self.network(*batch["inputs"].values()), batch["targets"])
        self.log("train_loss", loss, prog_bar=True, batch_size=1)
        return loss * batch["weight"]

    def configure_optimizers(self) -> Any:
        table = self.network.vectors.weight
        layers = [weight for weight in self.parameters() if weight is not table]
        groups = [{"params": [table], "lr": 4e-3 * self.rate}, {"params": layers, "weight_decay": 0.05}]
        optimizer = FusedAdam(groups, lr=1.5e-3 * self.rate)
        factor = Schedule(name="linear", warmup=0.02).factor(self.trainer.max_steps)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def fit(module: LightningModule, batches: Batches, folder: Path, every: int) -> None:
    saved = folder / "latest.ckpt"
    saving = ModelCheckpoint(folder, "latest", every_n_train_steps=every, enable_version_counter=False)
    callbacks = [ExactResume(0), saving, TQDMProgressBar(100)]
    trainer = Trainer(
        accelerator="cpu",
        max_steps=len(batches),
        gradient_clip_val=1.0,
        callbacks=callbacks,
        logger=False,
        limit_val_batches=0,
    )
    trainer.fit(module, batches, ckpt_path=saved if saved.exists() else None)
    trainer.save_checkpoint(saved)


def with_variants(rows: list[Row]) -> list[Row]:
    rng, variants = random.Random(0), Variants(rows)
    return [each for row in rows for each in variants.of(row, rng)]


def fit_bag(network: ClassifierNetwork, rows: list[Row]) -> None:
    """From whole reviews, and from the other rows that are nearly long."""
    reviews = ("films", "products")
    distinct = {
        row.text: row.target
        for row in with_variants(rows)
        if row.kind in reviews or len(row.text) > 0.8 * LONG_BYTES
    }
    assert network.words is not None
    table = fit_table(bag_matrix(network.words, list(distinct)), np.stack(list(distinct.values())))
    network.words.table.copy_(torch.from_numpy(table))


def member_logits(network: ClassifierNetwork, rows: list[Row]) -> torch.Tensor:
    """[rows, classes, 3], of the network over words, the mLSTM and the bag. An unused member gives 0."""
    assert network.words is not None and network.word_network is not None
    logits = torch.zeros(len(rows), 3, 3, dtype=torch.double)
    for numbers in by_length([len(row.text) for row in rows], 64):
        inputs = batch_of([rows[number] for number in numbers])["inputs"]
        words, is_long = network.word_network(*inputs.values()), inputs["lengths"][:, None] > LONG_BYTES
        other = network(inputs) - words
        logits[numbers] = torch.stack([words, other * ~is_long, other * is_long], 2).double()
    return logits


def weigh_members(network: ClassifierNetwork, rows: list[Row]) -> None:
    assert network.words is not None and network.word_network is not None
    logits, targets = member_logits(network, rows), torch.from_numpy(np.stack([row.target for row in rows]))
    weights = fit_mixture(logits, targets.double())
    for part, weight in zip(
        (network.word_network.output, network.head[-1], network.words), weights, strict=True
    ):
        for tensor in part.parameters():
            tensor *= weight
    print(f"The network over words, the mLSTM and the bag count {weights.round(2)}.")

    # As `evaluate` does, a set of two classes is scored by the likelier of those.
    table = pd.DataFrame(
        {"kind": [row.kind for row in rows], "long": [len(read_as(row.text)) > LONG_BYTES for row in rows]}
    )
    no_neutral = torch.tensor(table["kind"].isin(["films", "products", "critics"]))[:, None] * torch.tensor(
        [0, 1e9, 0]
    )
    members = {
        "words": logits[..., 0],
        "mLSTM or bag": logits[..., 1:].sum(2),
        "all": logits @ torch.from_numpy(weights),
    }
    for name, own in members.items():
        table[name] = ((own - no_neutral).argmax(1) == targets.argmax(1)).numpy()
    print("Validation accuracy:", table.groupby("kind").mean().round(3).to_string(), sep="\n")


def main(rows: Path, labels: Path, run: Path, word_steps: int, mlstm_steps: int) -> None:
    seed_everything(0)
    train = taught(rows, labels, "train")
    words = WordTraining(labels)
    fit(words, Batches(train, word_steps, 16_000), run / "words", every=1000)
    words.rate, with_passages = 0.15, train + passages(train)
    fit(words, Batches(with_passages, word_steps // 10 + 1, 16_000), run / "passages", every=1000)

    optimizer, schedule = {"name": "muon", "lr": 1.5e-3}, {"name": "linear", "warmup": 0.02}
    mlstm = MLSTMClassifier.from_pretrained(START, word_rows=0, optimizer=optimizer, schedule=schedule)
    fit(UnitDistillation(mlstm), Batches(train, mlstm_steps, 8_000, LONG_BYTES), run / "mlstm", every=200)

    added = {"word_rows": int(WORD_ROWS), "word_vectors": len(words.network.keys), "long_bytes": LONG_BYTES}
    student = MLSTMClassifier.from_stored(mlstm.stored(), **added).eval()
    network = student.network
    network.word_network = words.network.eval()
    with torch.no_grad():
        network.embedding.weight[ord("A") : ord("Z") + 1] = network.embedding.weight[ord("a") : ord("z") + 1]
        fit_bag(network, with_passages)
        val = taught(rows, labels, "val")
        weigh_members(network, with_variants(val + passages(val * 4)))
    student.save_pretrained(run / "model", dtype=torch.float16)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for folder in ("rows", "labels", "run"):
        parser.add_argument(folder, type=Path)
    parser.add_argument("--word-steps", type=int, default=40_000)
    parser.add_argument("--mlstm-steps", type=int, default=7_000)
    main(**vars(parser.parse_args()))
