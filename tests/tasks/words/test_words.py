import pickle
import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

from lightning_lm import UserError
from lightning_lm.tasks.words.corpus import WordTokenizer, prepare_words
from lightning_lm.tasks.words.data import known_lengths
from lightning_lm.tasks.words.predictor import as_documents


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


def test_tables_in_memory_hold_texts_or_tokens():
    pandas = pytest.importorskip("pandas")
    tokens = [["New York", "is", "big."], [], ["a\tb", " "]]
    expected = [["New York", "is", "big."], [], ["a b"]]
    for table in ({"tokens": tokens}, pandas.DataFrame({"id": [7, 8, 9], "text": tokens})):
        assert documents(prepare_words(table, WordTokenizer())) == expected
        assert as_documents(table) == expected
    frame = pandas.DataFrame({"review": pandas.array(["New York", None], "string"), "stars": [1, 2]})
    assert documents(prepare_words(frame, WordTokenizer())) == [["new", "york"], []]
    for texts in (frame, frame["review"], frame.to_dict("list"), frame.to_dict("records")):
        assert as_documents(texts) == ["New York", ""]
    assert as_documents({"text": "one row"}) == ["one row"]
    assert as_documents([np.array(["a", "b"]), "c"]) == [["a", "b"], "c"]
    with pytest.raises(UserError, match="Input 1 is of the type int"):
        as_documents(["a", 3])
