import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest

from lightning_lm.errors import UserError
from lightning_lm.io.corpus import prepare_corpus
from lightning_lm.io.tables.options import ReadOptions


def documents(corpus):
    return [bytes(corpus.data[start:end]).decode() for start, end in pairwise(corpus.offsets)]


def never(text):
    raise AssertionError("The cache was not used.")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "a.csv").write_text('text,note\n"one\ntwo",x\n,y\nthree,z\n')
    return tmp_path / "a.csv"


def test_rows_and_lines_are_documents(source, tmp_path):
    lines = [f"é{i}\x85 " for i in range(70_000)]
    (tmp_path / "b.txt").write_text("\n \n".join(lines), encoding="utf-8")
    corpus = prepare_corpus(tmp_path)
    assert len(corpus) == 70_003
    assert documents(corpus) == ["one\ntwo", "", "three", *lines]
    assert not corpus.data.flags.writeable
    assert len(pickle.dumps(corpus)) < 1000
    assert pickle.loads(pickle.dumps(corpus)).offsets[-1] == len(corpus.data)


def test_the_cache_follows_the_source_and_the_settings(source):
    first = prepare_corpus(source)
    assert prepare_corpus(source, encode=never).path == first.path
    assert documents(prepare_corpus(source, ReadOptions(text_column="note"))) == ["x", "y", "z"]
    upper = prepare_corpus(source, encode=lambda text: text.upper().encode(), encoding_key="upper")
    assert documents(upper)[-1] == "THREE"

    before = source.stat()
    source.write_text(source.read_text().replace("three", "seven"))
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert documents(prepare_corpus(source))[-1] == "seven"
    assert not first.path.exists()
    assert documents(first)[-1] == "three"


@pytest.mark.parametrize("size", [0, 5, 24, 40])
def test_a_damaged_cache_is_made_again(source, size):
    os.truncate(prepare_corpus(source).path, size)
    assert documents(prepare_corpus(source)) == ["one\ntwo", "", "three"]


def test_a_failed_preparation_leaves_nothing(source):
    with pytest.raises(AssertionError):
        prepare_corpus(source, encode=never)
    assert len(prepare_corpus(source)) == 3
    source.write_text("text\n")
    with pytest.raises(UserError, match="holds no text"):
        prepare_corpus(source)


def test_two_at_once_prepare_it_once(source):
    seen, start = [], threading.Barrier(2)

    def prepare(_):
        start.wait()
        return documents(prepare_corpus(source, encode=lambda text: seen.append(text) or text.encode()))

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(prepare, range(2))) == [seen, seen]
    assert len(seen) == 3
