"""Logistic regression over a million features, of which each example has twenty.

    python examples/sparse_logistic_regression.py          # one process
    python examples/sparse_logistic_regression.py local    # two workers and two shards on a private Ray

A single-machine program would index an array of weights and apply AdaGrad to it. Here the array is a
Table, and the four lines marked (*) are all that the algorithm knows of being distributed.
"""

import sys

import numpy as np

from lightning_lm.paramserver import AdaGrad, ParameterServer, Table, Worker

FEATURES, BATCH_SIZE, BATCHES = 1_000_000, 1_000, 200


def read_batch(number: int) -> tuple[np.ndarray, np.ndarray]:
    """Stands in for a file: each example's feature ids [B, 20], and its label [B]."""
    random = np.random.default_rng(number)
    features = (FEATURES ** random.random((BATCH_SIZE, 20))).astype(np.int64) - 1  # a few are frequent
    return features, np.sin(features * 12.345).sum(1) + random.logistic(size=BATCH_SIZE) > 0


def predict(weights: Table, features: np.ndarray) -> np.ndarray:
    scores = weights.get(features.ravel()).reshape(features.shape).sum(1)  # (*) was weights[features]
    return 1 / (1 + np.exp(-scores))


def train(worker: Worker, weights: Table) -> None:
    for number in range(worker.rank, BATCHES, worker.count):  # (*) this worker's share of the data
        features, labels = read_batch(number)
        errors = predict(weights, features) - labels
        gradients = np.repeat(errors, features.shape[1])
        weights.add(features.ravel(), gradients[:, None])  # (*) the shards sum them, and apply AdaGrad
        weights.clock()  # (*) one step is done


def main(address: str | None = None) -> None:
    weights = Table(FEATURES, 1, updater=AdaGrad(lr=0.2))
    with ParameterServer(workers=2 if address else 1, shards=2, staleness=2, address=address) as server:
        server.run(train, weights)

    features, labels = read_batch(BATCHES)  # the weights are back in this process
    print(f"held-out accuracy: {np.mean((predict(weights, features) > 0.5) == labels):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
