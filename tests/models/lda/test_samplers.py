import itertools
from functools import partial

import numpy as np
import pytest
import torch
from scipy.special import gammaln
from scipy.stats import chisquare

from lightning_lm.models.lda import folding
from lightning_lm.models.lda.blocks import Block, Index
from lightning_lm.models.lda.dense_gibbs import DenseGibbsSampler, gibbs_sampler
from lightning_lm.models.lda.gibbs import GibbsSampler
from lightning_lm.models.lda.metropolis import MetropolisSampler
from lightning_lm.models.lda.network import TopicNetwork
from lightning_lm.models.lda.settings import TopicSettings
from lightning_lm.models.lda.sweep import sweep
from lightning_lm.tasks.words.corpus import WordCorpus
from lightning_lm.tasks.words.kernels import alias_table
from lightning_lm.tasks.words.vocabulary import Vocabulary

SAMPLERS = {
    "dense": DenseGibbsSampler,
    "gibbs": GibbsSampler,
    "metropolis": partial(MetropolisSampler, steps=2),
}


def started(documents, words, alpha, beta, parts, seed=0):
    tokens, starts = np.concatenate(documents).astype(np.int32), np.cumsum([0, *map(len, documents)])
    names = [str(word) for word in range(words)]
    network = TopicNetwork(
        TopicSettings(num_topics=len(alpha), alpha=1.0, beta=beta), Vocabulary(names, np.ones(words))
    )
    network.alpha.copy_(torch.tensor(alpha))
    topics = np.random.default_rng(seed).integers(len(alpha), size=len(tokens), dtype=np.uint32)
    network.counts.add(tokens, np.ones(len(tokens), np.int32), topics)
    network.totals.add([0], np.bincount(topics, minlength=len(alpha))[None])
    whole = Block(
        WordCorpus(tokens, starts, names), np.arange(words, dtype=np.int32), np.arange(len(documents)), starts
    )
    blocks = [block for block in whole.split(parts) if len(block)]
    return (
        network,
        topics,
        [(Index.of(block), topics[block.starts[0] : block.starts[-1]]) for block in blocks],
    )


def features(states, topics):
    """Each token's topic, and which tokens share one."""
    same = states[:, :, None] == states[:, None]
    return np.concatenate([np.eye(topics)[states].reshape(len(states), -1), same.reshape(len(states), -1)], 1)


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize(("alpha", "blocks"), [([0.3, 0.3, 0.3], 1), ([0.1, 0.9, 0.4], 2)])
def test_the_chain_has_the_exact_posterior(sampler, alpha, blocks):
    documents, beta = [[0, 0, 1], [1, 2], [0]], 0.2
    words, owners = np.concatenate(documents), [0, 0, 0, 1, 1, 2]
    states = np.array(list(itertools.product(range(3), repeat=6)))
    by_word, by_document = (
        np.einsum("stk,tv->svk", np.eye(3)[states], np.eye(3)[of]) for of in (words, owners)
    )
    logs = gammaln(by_word + beta).sum((1, 2)) - gammaln(by_word.sum(1) + 3 * beta).sum(1)
    exact = np.exp(logs + gammaln(by_document + alpha).sum((1, 2)))

    network, topics, parts = started(documents, 3, alpha, beta, blocks)
    seen = []
    for turn in range(4000):
        for number, part in enumerate(parts):
            sweep(network, [part], partial(SAMPLERS[sampler], topics=3), 2 * turn + number)
        seen.append(topics.copy())
    expected = exact @ features(states, 3) / exact.sum()
    assert np.abs(features(np.array(seen), 3).mean(0) - expected).max() < 0.045


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("seed", range(8))
def test_the_tables_stay_the_counts_of_the_sample(sampler, seed):
    random = np.random.default_rng(seed)
    count, threads = [1, 2, 17, 70, 300, 5000, 70_000, 64][seed], seed % 3 + 1
    if sampler == "dense":
        count = min(count, 500)
    documents = [random.zipf(1.5, random.choice([0, 1, 9, 200])) % 40 for _ in range(30)]
    network, topics, parts = started(documents, 41, random.uniform(0.001, 0.5, count), 0.05, threads, seed)
    before, samplers = topics.copy(), []

    def recorded(*part):
        samplers.append(SAMPLERS[sampler](*part, topics=count))
        return samplers[-1]

    for turn in range(4):
        sweep(network, parts, recorded, turn)
    expected = np.zeros((41, count), np.int32)
    np.add.at(expected, (np.concatenate(documents), topics), 1)
    assert np.array_equal(network.counts.get().to_dense(), expected)
    assert np.array_equal(network.totals.get()[0], expected.sum(0))
    assert count == 1 or (topics != before).mean() > 0.2

    last = samplers[-1]
    for document, own in enumerate(np.split(last.assignments, last.index.document_starts[1:-1])):
        if sampler == "dense":
            row = last.documents.reshape(-1, last.width)[document]
            held = zip(np.flatnonzero(row), row[row > 0], strict=True)
        elif sampler == "gibbs":
            run = slice(last.lists.starts[document], last.lists.starts[document] + last.lists.sizes[document])
            held = zip(last.lists.topics[run], last.lists.counts[run], strict=True)
        else:
            slots = last.documents.slots.reshape(-1, 2)[last.documents.starts[document] :]
            held = (pair for pair in slots[: last.documents.masks[document] + 1] if pair[1])
        assert sorted(map(tuple, held)) == list(zip(*np.unique(own, return_counts=True), strict=True))


@pytest.mark.parametrize("count", [16, 37, 100])
def test_a_dense_draw_follows_the_conditional(count):
    """Beside large fixed totals, tokens with a word and a document each are independent draws."""
    random, size = np.random.default_rng(count), 30_000
    alpha, fixed = random.uniform(0.01, 1, count), random.integers(10**7, 10**8, count)
    network, topics, parts = started(np.arange(size)[:, None], size, alpha, 0.1, 1)
    network.totals.add([0], fixed[None])
    sweep(network, parts, partial(DenseGibbsSampler, topics=count), 1)
    expected = alpha / fixed
    assert chisquare(np.bincount(topics, minlength=count), size * expected / expected.sum()).pvalue > 0.001


@pytest.mark.parametrize(("length", "kind"), [(65_535, DenseGibbsSampler), (65_536, GibbsSampler)])
def test_a_count_never_outgrows_its_sixteen_bits(length, kind):
    _, _, (part,) = started([np.zeros(length)], 1, [0.1], 0.1, 1)
    assert type(gibbs_sampler(*part, topics=1)) is kind


@pytest.mark.parametrize("seed", range(20))
def test_an_alias_table_holds_its_weights(seed):
    random = np.random.default_rng(seed)
    weights = random.integers(0, 4, random.integers(1, 40)) ** 3 + np.eye(1, 1)[0] * (seed % 2)
    weights[0] += 1
    shares, others = alias_table(weights)
    shares = np.clip(shares, 0, 1)
    assert np.allclose(shares + np.bincount(others, 1 - shares, len(weights)), weights / weights.mean())


@pytest.mark.parametrize("count", [3, folding.EXACT_UP_TO + 50])
def test_new_documents_get_the_exact_posterior_mean(count):
    random = np.random.default_rng(1)
    alpha, counts = random.uniform(0.1, 1, count) / count, random.integers(1, 4, (3, count))
    counts[0, 0], counts[1, 1], counts[2, 1:] = 8 * count, 6 * count, 0
    network = TopicNetwork(
        TopicSettings(num_topics=count, alpha=1.0, beta=0.5), Vocabulary(list("abc"), np.ones(3))
    )
    network.alpha.copy_(torch.tensor(alpha))
    network.counts.add(None, counts)
    network.totals.add([0], counts.sum(0)[None])
    phi = (counts + 0.5) / (counts.sum(0) + 1.5)
    joint = (alpha * phi[0])[:, None] * (alpha + np.eye(count)) * phi[1]
    expected = (joint.sum(0) + joint.sum(1)) / joint.sum()

    (fit,) = folding.fold_in(
        folding.Topics.of(network), [np.array([1, 0])], [np.array([2, 0])], sweeps=200_000
    )
    found = np.bincount(fit.topics, fit.counts, count)
    assert np.abs(found - expected).max() < 0.02
    assert fit.held_out == pytest.approx(np.log(phi[[2, 0]] @ (found + alpha) / (2 + alpha.sum())).sum())
