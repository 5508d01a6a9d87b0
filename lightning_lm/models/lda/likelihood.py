"""The joint likelihood log p(words, topics), and the update of α that raises it."""

import math

import numpy as np
from scipy.special import digamma, gammaln

from lightning_lm.paramserver.sparse_rows import SparseRows, entries
from lightning_lm.tasks.words.kernels import kernel


def document_terms(starts: np.ndarray, assignments: np.ndarray, alpha: np.ndarray) -> float:
    """Σ_d [G(A) - G(L_d + A) + Σ_k G(n_dk + α_k) - G(α_k)], where G is log-gamma and A = Σ α_k."""
    whole = alpha.sum(dtype=np.float64)
    lengths = (gammaln(whole) - gammaln(np.diff(starts) + whole)).sum()
    return float(lengths + _rising_logs(starts, assignments, alpha, np.zeros(len(alpha), np.int32)))


def alpha_terms(starts: np.ndarray, assignments: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """The ratio in Minka's step: Σ_d ψ(n_dk + α_k) - ψ(α_k) for each k, then Σ_d ψ(L_d + A) - ψ(A)."""
    terms, whole = np.zeros(len(alpha) + 1), alpha.sum(dtype=np.float64)
    _rising_inverses(starts, assignments, alpha, np.zeros(len(alpha), np.int32), terms)
    terms[-1] = (digamma(np.diff(starts) + whole) - digamma(whole)).sum()
    return terms


def topic_terms(totals: np.ndarray, smoothing: float) -> float:
    return float((gammaln(smoothing) - gammaln(totals + smoothing)).sum())


@kernel
def word_terms(rows: SparseRows, beta: float) -> float:
    """Σ_wk G(n_wk + β) - G(β)."""
    result, empty = 0.0, math.lgamma(beta)
    for row in range(len(rows.lengths)):
        for value in entries(rows, row)[1]:
            if value:
                result += math.lgamma(value + beta) - empty
    return result


@kernel
def _rising_logs(starts: np.ndarray, assignments: np.ndarray, alpha: np.ndarray, seen: np.ndarray) -> float:
    result, product = 0.0, 1.0
    for document in range(len(starts) - 1):
        topics = assignments[starts[document] : starts[document + 1]]
        for topic in topics:
            product *= np.float64(alpha[topic]) + seen[topic]
            seen[topic] += 1
            if not 1e-200 < product < 1e200:
                result, product = result + math.log(product), 1.0
        for topic in topics:
            seen[topic] = 0
    return result + math.log(product)


@kernel
def _rising_inverses(
    starts: np.ndarray, assignments: np.ndarray, alpha: np.ndarray, seen: np.ndarray, terms: np.ndarray
) -> None:
    for document in range(len(starts) - 1):
        topics = assignments[starts[document] : starts[document + 1]]
        for topic in topics:
            terms[topic] += 1 / (np.float64(alpha[topic]) + seen[topic])
            seen[topic] += 1
        for topic in topics:
            seen[topic] = 0
