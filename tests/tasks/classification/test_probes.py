"""TF-IDF, folds and joined probes, against scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from lightning_lm.tasks.classification.baseline import Baseline, sample_rows
from lightning_lm.tasks.classification.cross_validation import fit_joined, make_folds
from lightning_lm.tasks.classification.labels import Labels
from lightning_lm.tasks.classification.tfidf import Tfidf, term_hash

THREE = Labels("multiclass", list("abc"))


def test_tfidf_matches_scikit_learn():
    texts, new = ["The café's   good, good!", "nothing happy 😀", "the end"], ["Good café 😀 unseen", ""]
    tfidf = Tfidf.from_bytes(Tfidf.fit(texts).to_bytes())
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True).fit(texts)
    words, ours = np.split(tfidf.transform(new).toarray() * 2**0.5, [len(tfidf.words)], axis=1)
    hashes = list(map(term_hash, characters.get_feature_names_out()))
    assert tfidf.characters == sorted(hashes)
    np.testing.assert_allclose(ours, characters.transform(new).toarray()[:, np.argsort(hashes)], atol=1e-4)
    assert {tfidf.words[n] for n in words[0].nonzero()[0]} == set(map(term_hash, ["", "good", "café", "😀"]))


def test_folds_share_out_classes_and_keep_copies_together():
    texts = [*(f"{'text' if n < 30 else 'TEXT '} {n % 30}" for n in range(45)), "alone"]
    targets = np.array([n % 30 % 2 for n in range(45)] + [2])
    folds = make_folds(THREE, texts, targets)
    assert sorted(np.concatenate(folds)) == list(range(45))
    assert sum(len({row % 30 for row in rows}) for rows in folds) == 30
    assert all(len({row % 30 for row in rows if targets[row]}) == 3 for rows in folds)


def test_wide_features_get_the_plain_fit_and_noise_gets_little_say():
    random, y = np.random.default_rng(0), np.arange(90) % 3
    signal, noise = random.normal(size=(2, 90, 200)).astype(np.float32) / 14
    signal[np.arange(90), y] += 0.4
    fit = fit_joined(
        THREE,
        {"signal": signal, "noise": noise},
        y,
        make_folds(THREE, [f"{n:02}" for n in range(90)], y),
        [10],
    )
    peer = LogisticRegression(tol=1e-6).fit(signal, y, sample_weight=np.full(len(y), 10))  # as C=10
    np.testing.assert_allclose(fit.weights["signal"] / fit.shares["signal"], peer.coef_, atol=0.03)
    assert fit.shares["noise"] < fit.shares["signal"] / 5
    assert (fit.logits.argmax(1).numpy() == y[fit.rows]).mean() > 0.85


def test_the_baseline_takes_a_bounded_sample_many_classes_and_pairs():
    assert len(sample_rows(np.full(50_000, 10))) == 10_000 and len(sample_rows(np.full(9000, 1000))) == 3000
    names = [f"item{n}x" for n in range(300)]
    many = Baseline(Labels("multiclass", names), names, np.arange(300))
    assert many.logits(["about item7x", "item250x"]).argmax(1).tolist() == [7, 250]
    pairs = [(names[n], names[n + 100 * (n % 2)]) for n in range(60)]
    alike = Baseline(Labels("regression", ["y"]), pairs, 1 - np.arange(60, dtype=np.float32) % 2)
    same, other = alike.logits([("item7x", "item7x"), ("item7x", "item42x")])[:, 0]
    assert same > other + 0.3 and torch.isfinite(other)
    assert same == pytest.approx(1, abs=0.4)
