import gzip
import json
import random
from itertools import pairwise

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from sklearn.datasets import dump_svmlight_file

from lightning_lm import UserError
from lightning_lm.tasks.words.bags import bag_format, prepare_bag

WORDS = ["apple", "pear", "plum"]
COUNTS = np.array([[2, 0, 1], [0, 0, 0], [0, 3, 1], [1, 0, 0]])
DOCUMENTS = [["apple", "apple", "plum"], [], ["pear", "pear", "pear", "plum"], ["apple"]]
MARKET = "%%MatrixMarket matrix coordinate real general\n"


def documents(corpus):
    return [[corpus.words[word] for word in corpus.ids[a:b]] for a, b in pairwise(corpus.offsets)]


def read(path, stated=None):
    return documents(prepare_bag(path, bag_format(path, stated), None, None))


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
        ("libsvm", "0\t0:1 1", "a colon"),
        ("libsvm", "0\t0:inf", "not 'inf'"),
        ("libsvm", "0 0:9000000\n0 1:9000000", "line 2: .* limit"),
        ("uci", "99999999999\n2\n1\n1 1 1", "limit of 1,000,000 empty"),
        ("uci", "99999999999\n2\n99999999999\n99999999999 1 1", "limit of 1,000,000 empty"),
        ("matrix_market", MARKET + "99999999999 2 1\n1 1 1", "limit of 1,000,000 empty"),
        ("matrix_market", MARKET + "1 2 1\n1 1 0.3", "line 3: .* TF-IDF"),
        ("matrix_market", MARKET.replace("general", "symmetric") + "2 2 1\n2 1 1", "must start with"),
    ],
)
def test_wrong_ids_and_counts_are_refused(tmp_path, kind, content, message):
    (tmp_path / "bag").write_text(content)
    (tmp_path / "vocab").write_text("a\nb\n")
    with pytest.raises(UserError, match=message):
        prepare_bag(tmp_path / "bag", kind, None, None)


def test_what_scipy_and_scikit_learn_write(tmp_path):
    (tmp_path / "vocabulary.txt").write_text("\n".join(WORDS))
    scipy.io.mmwrite(tmp_path / "by_document.mtx", scipy.sparse.csc_array(COUNTS * 1.0), comment="counts")
    scipy.io.mmwrite(tmp_path / "by_word.mtx", scipy.sparse.csr_array(COUNTS.T))
    dump_svmlight_file(COUNTS, [0, 1, 0, 1], str(tmp_path / "zero"), comment="a note", query_id=[1, 1, 2, 2])
    dump_svmlight_file(COUNTS, [0, 1, 0, 1], str(tmp_path / "one"), zero_based=False)
    for name in ("by_document.mtx", "by_word.mtx", "zero"):
        assert read(tmp_path / name) == DOCUMENTS
    with pytest.raises(UserError, match=r"line 1: .* data.format=svmlight"):
        read(tmp_path / "one")
    assert read(tmp_path / "one", "svmlight") == DOCUMENTS
    with pytest.raises(UserError, match="not its folder"):
        read(tmp_path)


def test_what_gensim_writes(tmp_path):
    corpora = pytest.importorskip("gensim.corpora")
    dictionary = corpora.Dictionary([WORDS])
    bags = [[(word, float(count)) for word, count in dictionary.doc2bow(words)] for words in DOCUMENTS]
    corpora.BleiCorpus.serialize(str(tmp_path / "a.lda-c"), bags, dictionary)
    corpora.UciCorpus.serialize(str(tmp_path / "b.uci"), bags, dictionary)
    corpora.MmCorpus.serialize(str(tmp_path / "c_bow.mm"), bags, dictionary)
    dictionary.save_as_text(str(tmp_path / "c_wordids.txt"))
    for name in ("a.lda-c", "b.uci", "c_bow.mm"):
        assert read(tmp_path / name) == DOCUMENTS
    dictionary.save(str(tmp_path / "pickled.dict"))
    with pytest.raises(UserError, match="save_as_text"):
        prepare_bag(tmp_path / "c_bow.mm", "matrix_market", str(tmp_path / "pickled.dict"), None)


@pytest.mark.parametrize(
    ("content", "outcome"),
    [
        ("2 0:3.0 1:2e0\n", "libsvm"),
        ("# " + "a long note " * 300 + "\n+1 0:3 1:2 # and another\n", "libsvm"),
        ("sport 0:-3 1:2\n", "libsvm"),
        ("% made by hand\n1\n2\n1\n1 1 3.0\n", "uci"),
        ("10:30\nWe met at 10:30 and left at 11:00.\n", None),
        ("1,很好,2020-01-01 10:30\n2,不好,2020-01-02 11:30\n", None),
        ("Matthew 5:3 Blessed are the poor\n", None),
        ("17 4 9 4\n8 15\n3 3 4 8 9\n4 17 2\n", None),
        ("1 1 3\n1 2 2\n2 1 1\n2 2 5\n", UserError),
        ("title,apple,pear\na,1,0\nb,0,2\nc,3,3\n", UserError),
        ("| apple:3 pear:2\n| plum:1\n", UserError),
    ],
)
def test_counts_are_never_taken_for_prose(tmp_path, content, outcome):
    for encoding in ("utf-8", "utf-16"):
        (tmp_path / "file").write_text(content, encoding)
        if outcome is UserError:
            with pytest.raises(UserError, match=r"data.format=text"):
                bag_format(tmp_path / "file", None)
        else:
            assert bag_format(tmp_path / "file", None) == outcome


@pytest.mark.parametrize(
    ("words", "message"),
    [("0\ta\t3\n99999999\tb\t1", "line 2: .* limit"), ("a 3\nb 1", "a number beside"), ("a\na", "twice")],
)
def test_unclear_word_lists_are_refused(tmp_path, words, message):
    (tmp_path / "bag").write_text("0 0:1 1:1")
    (tmp_path / "bag.vocab").write_text(words)
    with pytest.raises(UserError, match=message):
        read(tmp_path / "bag")


def test_a_damaged_bag_is_read_or_refused(tmp_path):
    (tmp_path / "vocab").write_text("\n".join(WORDS))
    entries = "1 1 2\n1 3 1\n2 2 3\n"
    whole = {
        "uci": "2\n3\n3\n" + entries,
        "matrix_market": MARKET + "2 3 3\n" + entries,
        "libsvm": "1 0:2 2:1\n",
    }
    generator, outcomes = random.Random(0), set()
    for _ in range(150):
        kind = generator.choice(list(whole))
        pieces = list(whole[kind])
        pieces[generator.randrange(len(pieces))] = generator.choice([*"0 \n:#%-.e²", "", "9" * 5000, "nan"])
        (tmp_path / "bag").write_text("".join(pieces), "utf-8")
        try:
            bag_format(tmp_path / "bag", None)
            assert {word for words in read(tmp_path / "bag", kind) for word in words} <= set(WORDS)
            outcomes.add("read")
        except UserError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_the_shared_bags(shared):
    expected = json.loads((shared / "inputs/exports/expected.json").read_text("utf-8"))
    for name in ("bag_floats/corpus.lda-c", "bag_vocab_name/news.uci"):
        found, right = read(shared / "inputs/exports" / name), expected[name]["expected"]
        assert len(found) == right["documents"] and sum(map(len, found)) == 45
        assert {word for words in found for word in words} == set(right["vocabulary"])
    for name in ("libsvm/t.libsvm", "uci/docword.big_counts.txt", "uci/docword.many_docs.txt"):
        with pytest.raises(UserError, match="the limit of"):
            read(shared / "inputs/limits" / name)
