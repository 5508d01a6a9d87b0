"""The kernels against the gradients of their losses, by autograd in float64."""

import heapq
from itertools import pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from lightning_lm.models.embeddings.blocks import Pieces, Text, keep_shares, select_text
from lightning_lm.models.embeddings.huffman import huffman_paths, no_paths
from lightning_lm.models.embeddings.kernels import Rows, Scratch, Senses, train_senses, train_words
from lightning_lm.models.embeddings.ngrams import Ngrams, hash_ngrams, no_ngrams
from lightning_lm.models.embeddings.rows import as_rows
from lightning_lm.tasks.words.corpus import WordCorpus
from lightning_lm.tasks.words.kernels import alias_table

SIZE, RATE = 21, 0.1
PATHS = huffman_paths(np.array([9, 7, 4, 4, 2, 1]))
CONTEXT, CENTRE = [1, 4], 2


def table(random, rows, adagrad=False):
    values, squares = (
        random.normal(0, 0.8, (rows, SIZE)).astype(np.float32),
        np.ones((rows * adagrad, SIZE), np.float32),
    )
    places = np.arange(rows, dtype=np.uint32)
    return (
        values,
        Rows(as_rows(values), as_rows(squares), places),
        torch.tensor(values).double().requires_grad_(),
    )


def text(negatives):
    words = np.array([-1, CONTEXT[0], CENTRE, CONTEXT[1], -1], np.int32)
    return Text(words, np.array([2], np.uint32), np.array([negatives], np.uint32), 0)


def path_log(h, nodes, word):
    own = slice(PATHS.starts[word], PATHS.starts[word + 1])
    return F.logsigmoid(h @ nodes[PATHS.nodes[own].astype(int)].T * torch.tensor(PATHS.signs[own])).sum(-1)


@pytest.mark.parametrize("adagrad", [False, True])
@pytest.mark.parametrize("tree", [False, True])
@pytest.mark.parametrize("cbow", [False, True])
def test_a_window_takes_one_gradient_step(cbow, tree, adagrad):
    random = np.random.default_rng(0)
    (vectors, vector_rows, v), (outputs, output_rows, u) = (
        table(random, 6, adagrad),
        table(random, 6, adagrad),
    )
    h = v[CONTEXT].mean(0, keepdim=True) if cbow else v[CONTEXT]
    sampled = F.logsigmoid(
        h @ u[[CENTRE, 0, 5]].T * torch.tensor([1, -1, -1])
    )  # the negative 2 is the centre
    loss = -(path_log(h, u, CENTRE) if tree else sampled).sum()
    loss.backward()
    window, paths = text([] if tree else [0, CENTRE, 5]), PATHS if tree else no_paths()
    found = train_words(
        window, vector_rows, output_rows, paths, no_ngrams(), 3, cbow, (RATE, RATE), Scratch.sized(6, 6, SIZE)
    )
    assert found == (pytest.approx(loss.item(), rel=1e-5), len(h))
    for values, start, gradient in ((vectors, v, v.grad * (2 if cbow else 1)), (outputs, u, u.grad)):
        step = gradient / (1 + gradient**2).sqrt() if adagrad else gradient
        assert np.allclose(values, (start - RATE * step).detach(), atol=1e-5)


@pytest.mark.parametrize("seed", range(6))
def test_a_words_ngrams_each_take_its_whole_step_at_their_own_rates(seed):
    random, cbow = np.random.default_rng(seed), seed % 2 == 1
    (vectors, vector_rows, v), (outputs, output_rows, u) = table(random, 10), table(random, 6)
    own = [random.integers(6, 10, random.integers(0, 5)) for _ in range(6)]  # shared, repeated or none
    ngrams = Ngrams(np.cumsum([0, *map(len, own)]), np.concatenate(own).astype(np.uint32))
    rates = random.choice(np.float32([0, 0.3, 1, 4]), 10)
    words = torch.stack([v[[word, *own[word]]].mean(0) for word in CONTEXT])
    words.retain_grad()
    h = words.mean(0, keepdim=True) if cbow else words
    (loss := -F.logsigmoid(h @ u[[CENTRE, 0]].T * torch.tensor([1, -1])).sum()).backward()
    expected = vectors.astype(np.float64)
    for word, gradient in zip(CONTEXT, words.grad.numpy() * (2 if cbow else 1), strict=True):
        for row in (word, *own[word]):
            expected[row] -= RATE * rates[row] * gradient
    rows, scratch = vector_rows._replace(rates=rates), Scratch.sized(6, 6, SIZE)
    found = train_words(text([0]), rows, output_rows, no_paths(), ngrams, 3, cbow, (RATE, RATE), scratch)
    assert found[0] == pytest.approx(loss.item(), rel=1e-4)
    assert np.allclose(vectors, expected, atol=1e-5)
    assert np.allclose(outputs, (u - RATE * u.grad).detach(), atol=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_ngrams_fall_into_the_buckets_of_fasttext(seed):
    peer, random = pytest.importorskip("gensim.models.fasttext"), np.random.default_rng(seed)
    words = ["".join(random.choice(list("abéж中😀'"), random.integers(1, 9))) for _ in range(40)]
    settings = seed + 1, seed + 1 + int(random.integers(4)), int(random.integers(1, 2_000_000))
    starts, rows = hash_ngrams(words, *settings)
    found = [own.tolist() for own in np.split(rows, starts[1:-1])]
    assert found == [peer.ft_ngram_hashes(word, *settings) for word in words]


def test_the_senses_take_one_step_of_em():
    random = np.random.default_rng(3)
    (vectors, vector_rows, v), (outputs, output_rows, u) = table(random, 8), table(random, 6)
    outputs *= np.float32(0.2)
    u = torch.tensor(outputs).double().requires_grad_()
    starts, priors = np.array([0, 1, 2, 5, 6, 7, 8]), np.array([1, 1, 0.2, 0.5, 0.3, 1, 1, 1], np.float32)
    prior = torch.tensor(priors[2:5])
    logs = prior.log() + sum(path_log(v[2:5], u, word) for word in CONTEXT)
    (loss := -logs.logsumexp(0)).backward()
    senses = Senses(starts, priors, np.full(6, 0.25, np.float32), True)
    found = train_senses(
        text([]), vector_rows, output_rows, PATHS, 3, senses, (RATE, RATE), Scratch.sized(3, 30, SIZE)
    )
    assert found == (pytest.approx(loss.item(), rel=1e-5), 2)
    assert np.allclose(vectors, (v - RATE * v.grad).detach(), atol=1e-4)
    assert np.allclose(outputs, (u - RATE * u.grad).detach(), atol=1e-4)
    assert np.allclose(priors[2:5], 0.75 * prior + 0.25 * logs.softmax(0).detach(), atol=1e-5)


@pytest.mark.parametrize("seed", range(10))
def test_the_tree_is_optimal_and_its_probabilities_add_up(seed):
    random = np.random.default_rng(seed)
    counts = random.zipf(1.6, random.integers(2, 60))
    paths, heap, cost = huffman_paths(counts), sorted(counts.tolist()), 0
    while len(heap) > 1:
        heapq.heappush(heap, merged := heapq.heappop(heap) + heapq.heappop(heap))
        cost += merged
    assert counts @ np.diff(paths.starts) == cost
    chances = 1 / (1 + np.exp(-random.normal(size=len(counts))[paths.nodes] * paths.signs))
    assert np.multiply.reduceat(chances, paths.starts[:-1]).sum() == pytest.approx(1)


@pytest.mark.parametrize("seed", range(12))
def test_pieces_give_every_word_its_whole_context(seed):
    random = np.random.default_rng(seed)
    offsets = np.cumsum([0, *random.choice([0, 1, 3, 60], 12), 5])
    tokens, piece, window = offsets[-1], random.integers(1, 30), random.integers(1, 6)
    ids, keep = np.arange(tokens, dtype=np.int32), random.choice(np.float32([0, 0.5, 1]), tokens)
    starts = random.permutation(np.arange(0, tokens, piece))
    spans = np.stack([starts, np.minimum(starts + piece, tokens)], 1)
    pieces = Pieces(WordCorpus(ids, offsets, []), ids, spans, seed)
    found = select_text(pieces, spans, keep, window, 0, alias_table([1]), 0)
    kept = sorted(found.words[found.centres].tolist())
    assert len(set(kept)) == len(kept) and set(ids[keep == 1]) <= set(kept) <= set(ids[keep > 0])
    documents = [[word for word in kept if a <= word < b] for a, b in pairwise(offsets)]
    for centre in found.centres.tolist():
        own = next(words for words in documents if found.words[centre] in words)
        place = own.index(found.words[centre])
        for side, expected in (
            (found.words[centre + 1 :], own[place + 1 :]),
            (found.words[:centre][::-1], own[:place][::-1]),
        ):
            assert side[: side.tolist().index(-1)][:window].tolist() == expected[:window]


def test_subsampling_follows_the_original():
    assert keep_shares(np.array([900, 90, 10]), 0.01) == pytest.approx([(90**0.5 + 1) / 90, 4 / 9, 1])
