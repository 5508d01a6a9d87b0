"""Making a classifier's probabilities mean what they say (Guo et al., 2017)."""

import math

import torch
import torch.nn.functional as F
from scipy.optimize import minimize_scalar
from torch import Tensor

from lightning_lm.tasks.classification.labels import Labels

MAX_TEMPERATURE = 20.0
#: A temperature is fitted on evenly spaced rows that hold at most this many logits.
MAX_LOGITS = 2_000_000


def held_out_loss(labels: Labels, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> float:
    """The mean loss, with targets smoothed by 1 / (rows + 2) as in Platt's scaling.

    Ten right answers out of ten are thus no reason to be certain.
    """
    smoothing = 2 / (len(targets) + 2)  # of which half, for two classes, goes back to the true one
    weights = None if weights is None else weights.to(logits)
    if labels.task == "regression":
        return F.mse_loss(logits[:, 0], targets.to(logits)).item()
    if labels.task == "multilabel":
        smoothed = targets.to(logits) * (1 - smoothing) + smoothing / 2
        return F.binary_cross_entropy_with_logits(logits, smoothed, pos_weight=weights).item()
    return F.cross_entropy(logits, targets, weights, label_smoothing=smoothing).item()


def fit_temperature(labels: Labels, logits: Tensor, targets: Tensor) -> float:
    """The divisor of the logits that gives the least loss. It changes no row's likeliest class."""
    if labels.task == "regression" or not torch.isfinite(logits.sum()):
        return 1.0
    stride = math.ceil(logits.numel() / MAX_LOGITS)
    logits, targets = logits[::stride].double(), targets[::stride]

    def loss(log_temperature: float) -> float:
        prior = log_temperature**2 / 2 / len(targets)  # log T is standard normal: a few rows move it little
        return held_out_loss(labels, logits / math.exp(log_temperature), targets) + prior

    limit = math.log(MAX_TEMPERATURE)
    return round(math.exp(minimize_scalar(loss, bounds=(-limit, limit), method="bounded").x), 3)
