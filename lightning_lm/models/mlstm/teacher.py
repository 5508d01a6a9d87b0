"""A linear model of words and word pairs, which says how much evidence each byte of a text completes."""

from collections.abc import Iterable

import numpy as np

from lightning_lm.tasks.words.kernels import kernel

_FEATURES = 1 << 23
_LEAST_TEXTS = 3  # a feature in fewer is noise that no student could learn


class Teacher:
    """Logistic regression on counts that are weighted by their naive Bayes ratios (Wang and Manning, 2012).

    A text's logit is its summed evidence over the root of its number of words, so short and long texts mix.
    """

    def __init__(self, texts: Iterable[bytes], positive: np.ndarray, c: float = 15.0) -> None:
        from scipy import sparse
        from sklearn.linear_model import LogisticRegression

        rows = [_features(np.frombuffer(text, np.uint8)[None]).ravel() for text in texts]
        rows = [row[row > 0] for row in rows]
        sizes = np.array(list(map(len, rows)))
        counts = sparse.csr_array(
            (np.ones(sizes.sum(), np.float32), np.concatenate(rows), np.append(0, sizes.cumsum())),
            (len(rows), _FEATURES),
        )
        counts.sum_duplicates()
        seen = [np.bincount(counts[side].indices, minlength=_FEATURES) for side in (positive, ~positive)]
        used = np.flatnonzero(seen[0] + seen[1] >= min(_LEAST_TEXTS, len(rows) // 20))
        used = used[(seen[0] + seen[1])[used] > 0]
        shares = [(side[used] + 1) / (side[used] + 1).sum() for side in seen]
        ratios = np.log(shares[0] / shares[1])
        inputs = sparse.diags_array((sizes / 2 + 1) ** -0.5) @ counts[:, used] @ sparse.diags_array(ratios)
        fitted = LogisticRegression(C=c, fit_intercept=False, max_iter=300).fit(inputs, positive)
        self.weights = np.zeros(_FEATURES, np.float32)
        self.weights[used] = fitted.coef_[0] * ratios
        words = self.weights[np.concatenate(rows[:: 1 + len(rows) // 2000])]
        self.weights /= max(float(words.std()) * 2**0.5, 1e-9)  # a word's evidence then has a variance near 1

    def evidence(self, values: np.ndarray) -> np.ndarray:
        """For bytes [texts, T]: at a word's last byte, its weight and that of the pair that it ends."""
        return self.weights[_features(np.ascontiguousarray(values))].sum(2)


def _features(values: np.ndarray) -> np.ndarray:
    """[texts, T, 2] hashes, which are 0 where no word ends."""
    found = np.zeros((*values.shape, 2), np.int32)
    _hash_words(np.array(values), found)
    return found


@kernel
def _hash_words(values: np.ndarray, found: np.ndarray) -> None:
    for row in range(len(values)):
        word = before = 0
        for place in range(values.shape[1] + 1):
            byte = values[row, place] if place < values.shape[1] else 32
            if byte >= 128 or 48 <= byte <= 57 or 97 <= byte | 32 <= 122:
                word = (word * 1_000_003 + (byte if byte >= 128 else byte | 32)) % 2_147_483_647
            elif word:
                found[row, place - 1, 0] = 1 + word % (_FEATURES - 1)
                found[row, place - 1, 1] = (
                    1 + (before * 48_271 + word * 31 + 7) % (_FEATURES - 1) if before else 0
                )
                word, before = 0, word
