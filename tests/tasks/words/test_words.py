import gzip
import pickle
import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from lightning_lm import UserError
from lightning_lm.tasks.words.bags import bag_format, prepare_bag
from lightning_lm.tasks.words.corpus import WordTokenizer, prepare_words
from lightning_lm.tasks.words.data import known_lengths


def documents(corpus):
    return [[corpus.words[word] for word in corpus.ids[a:b]] for a, b in pairwise(corpus.offsets)]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("It's a B-movie, 'really' (1999).", ["it's", "a", "b", "movie", "really", "1999"]),
        ("L’été cafe\u0301 Straße\u00a0ΟΔΟΣ", ["l'été", "café", "straße", "οδος"]),
        ("हिन्दी भाषा। مَرْحَبًا", ["हिन्दी", "भाषा", "مَرْحَبًا"]),
        ("中文abc 😀", ["中", "文", "abc"]),
    ],
)
def test_words_of_any_script(text, words):
    assert WordTokenizer()(text) == words


@pytest.mark.parametrize("tokenizer", [WordTokenizer(), WordTokenizer("whitespace", lowercase=False)])
def test_the_corpus_is_its_texts_tokenized(tmp_path, tokenizer):
    generator = random.Random(0)
    texts = [
        "x" + "".join(generator.choices("ab É'’.中\u0301\u0085 ", k=generator.randrange(40)))
        for _ in range(200)
    ]
    (path := tmp_path / "texts.txt").write_text("\n".join(texts), "utf-8")
    for corpus in (
        prepare_words(path, tokenizer),
        pickle.loads(pickle.dumps(prepare_words(path, tokenizer))),
    ):
        assert documents(corpus) == list(map(tokenizer, texts))
        assert dict(zip(corpus.words, corpus.counts, strict=True)) == Counter(tokenizer(" ".join(texts)))
    mapping = np.arange(len(corpus.words)) % 3 - 1
    expected = [int((mapping[corpus.ids[a:b]] >= 0).sum()) for a, b in pairwise(corpus.offsets)]
    assert known_lengths(corpus, mapping, tokens_at_once=7).tolist() == expected


@pytest.mark.parametrize("seed", range(6))
def test_both_kinds_of_bag_hold_the_same(tmp_path, seed):
    generator, words, end = random.Random(seed), ["Ünï", "two words", "c", "7"], "\r\n" if seed % 2 else "\n"
    bags = [
        {w: generator.randint(1, 3) for w in range(4) if generator.random() < 0.4 or d == 1} for d in range(9)
    ]
    entries = [f"{d + 1} {w + 1} {n}" for d, bag in enumerate(bags) for w, n in bag.items()]
    (tmp_path / "docword.x.txt.gz").write_bytes(
        gzip.compress(end.join(["9", "4", str(len(entries)), *entries]).encode())
    )
    (tmp_path / "vocab.x.txt").write_bytes(end.join(words).encode("utf-8-sig"))
    (tmp_path / "x.libsvm").write_text(
        "".join(f"{d}\t{' '.join(f'{w}:{n}' for w, n in bag.items())}{end}" for d, bag in enumerate(bags))
    )
    (tmp_path / "x.word_id.dict").write_text(
        "".join(f"{n}\t{w}\t1{end}" for n, w in enumerate(words)), "utf-8"
    )
    for name, kind in (("docword.x.txt.gz", "uci"), ("x.libsvm", "libsvm")):
        assert bag_format(tmp_path / name, None) == kind
        expected = [[words[w] for w, n in bag.items() for _ in range(n)] for bag in bags]
        assert documents(prepare_bag(tmp_path / name, kind, None, None)) == expected
    assert bag_format(tmp_path / "vocab.x.txt", None) is None


@pytest.mark.parametrize(
    ("kind", "content", "message"),
    [
        ("uci", "1\n2\n1\n1 3 1", "line 4: .* 1 to 2, not 3"),
        ("uci", "1\n2\n1\n1 0 1", "not 0"),
        ("uci", "1\n2\n1\n2 1 1", "a document from 1 to 1"),
        ("uci", "1\n2\n2\n1 1 1", "announces 2 entries"),
        ("uci", "1\n3\n1\n1 1 1", "announces 3 words"),
        ("uci", "2\n2\n2\n2 1 1\n1 1 1", "line 5: .* order"),
        ("libsvm", "0\t0:1\n1\t2:1", "line 2: .* 0 to 1, not 2"),
        ("libsvm", "0\t0:0.5", "not '0.5'"),
        ("libsvm", "0\t0:-1", "not '-1'"),
    ],
)
def test_wrong_ids_and_counts_are_refused(tmp_path, kind, content, message):
    (tmp_path / "bag").write_text(content)
    (tmp_path / "vocab").write_text("a\nb\n")
    with pytest.raises(UserError, match=message):
        prepare_bag(tmp_path / "bag", kind, None, None)
