"""The last step of `mlstm-sentiment-general`: python zoo_scripts/fit_word_bag.py STUDENT TEACHER ROWS OUTPUT

It gives the distilled mLSTM a bag of words and word pairs. The bag is fitted apart, since it can read in a
minute the whole reviews that would take the mLSTM an hour. ROWS is the folder of `sentiment_texts.py`.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import optimize, sparse, special

import lightning_lm
from lightning_lm.core.batching import by_length
from lightning_lm.models.mlstm.network import pad_bytes
from lightning_lm.models.mlstm.words import WordBag

WORD_ROWS = "330017"  # what 4 MB leave room for, in half precision
C = 15.0  # the inverse of the penalty


def bag_matrix(bag: WordBag, texts: Sequence[Any]) -> sparse.csr_array:
    """X [texts, rows], such that the bag gives X @ table."""
    batches, parts = by_length([len(text) for text in texts], 256), []
    for batch in batches:
        numbers, rows, weights = bag.entries(*pad_bytes([texts[row].encode() for row in batch]).values())
        places = numbers.int().numpy(), rows.int().numpy()
        parts.append(sparse.csr_array((weights.numpy(), places), (len(batch), len(bag.table))))
    return sparse.vstack(parts, format="csr")[np.argsort(np.concatenate(batches))]


def fit_table(x: sparse.csr_array, targets: np.ndarray) -> np.ndarray:
    """Softmax regression on soft targets. A one-sided word is penalized less (Wang and Manning, 2012)."""
    counts = x.sign().T @ targets + 1
    shares = counts / counts.sum(0)
    scales = np.abs(np.log(shares[:, -1:] / shares[:, :1])) + 0.3

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(counts.shape).astype(np.float32)
        logs = special.log_softmax(x @ (weights * scales), axis=1)
        loss = -np.sum(targets * logs, dtype=np.float64) + flat @ flat / (2 * C)
        return loss, (x.T @ (np.exp(logs) - targets) * scales).ravel() + flat / C

    options = {"maxiter": 60, "maxcor": 5}
    best = optimize.minimize(
        loss_and_gradient, np.zeros(counts.size), jac=True, method="L-BFGS-B", options=options
    )
    return best.x.reshape(counts.shape).astype(np.float32) * scales


def fit_mixture(logits: torch.Tensor, labels: torch.Tensor) -> np.ndarray:
    """The weight of each member's logits [rows, classes, members] that makes the labels likeliest."""

    def loss(weights: np.ndarray) -> float:
        return F.cross_entropy(logits @ torch.from_numpy(weights), labels).item()

    return optimize.minimize(loss, np.full(logits.shape[2], 0.5)).x


def main(student: str, teacher: str, folder: str, output: str, word_rows: str = WORD_ROWS) -> None:
    sources = [f"{folder}/student.jsonl", f"{folder}/reviews.jsonl"]
    data = lightning_lm.TeacherData(sources, teacher=teacher, label_weight=1, teacher_precision="bf16")
    data.setup("fit")
    distinct = dict(zip(data.rows["train"].texts, data.rows["train"].targets, strict=True))
    module = lightning_lm.MLSTMClassifier.from_pretrained(student, word_rows=int(word_rows))
    bag, head = module.network.words, module.network.head[-1]
    assert bag is not None
    table = fit_table(bag_matrix(bag, list(distinct)), np.stack(list(distinct.values())))

    val = lightning_lm.TextClassificationData(val=f"{folder}/val.jsonl")
    val.attach(module.collator())
    val.setup("validate")
    texts, labels = val.examples["val"].texts(), torch.from_numpy(val.examples["val"].targets)
    members = module.predictor().logits(texts), torch.from_numpy(bag_matrix(bag, texts) @ table).double()
    own, added = fit_mixture(torch.stack(members, dim=2), labels)
    with torch.no_grad():
        head.weight *= own
        head.bias *= own
        bag.table.copy_(torch.from_numpy(table) * added)
    module.save_pretrained(output, dtype=torch.float16)
    print(f"The mLSTM's logits count {own:.2f} and the bag's {added:.2f}. The model is in {output}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
