import gzip
import random
import zipfile

import numpy as np
import pytest

import lightning_lm
from lightning_lm import UserError

ONE = np.ones(2, "<f4").tobytes()


def load(tmp_path, content):
    (tmp_path / "vectors").write_bytes(content if isinstance(content, bytes) else content.encode())
    return lightning_lm.load(tmp_path / "vectors")


@pytest.mark.parametrize(
    ("content", "words", "warning"),
    [
        ("\ufeff2 2\r\nÉté 1 2 \r\n\r\nb -1e-2 .5\r\n", ["Été", "b"], None),
        ("a 1 2\n. . . 3 4\n7 5 6\na 0 0", ["a", ". . .", "7"], "repeat"),
        ("2 2\nice cream 1 0\nwindows 7 0 1\n", ["ice cream", "windows 7"], None),
        ("new york city 1 0\n\xa0 0 1\n", ["new york city", "\xa0"], None),
        ("3 2\ntea 1 0\n  0 1\ncake 1 1\n", ["tea", "cake"], "word 2 is blank"),
        ("2 2\n  0 1\ncake 1 1\n", ["cake"], "word 1 is blank"),
        (b"2 2\ntea " + ONE + b"\ncaf\xc3 " + ONE, ["tea"], "not utf-8"),
    ],
)
def test_odd_words(tmp_path, caplog, content, words, warning):
    assert load(tmp_path, content).words == words
    assert warning in caplog.text if warning else "left out" not in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("3 2\na 1 2\nb 1 2\n", "announces 3 words.*max_words=2"),
        ("2 2\na 1 2\nb 1\n", "line 3"),
        ("2 2\na 1 2\nb 1.0 2.0 3.0\n", "line 3"),
        ("2 2\na 1 2\nb nan 2\n", "not finite"),
        ("2 2\na \0\0\0\0\0\0\0\0\nb \0\0\0", "middle of a vector"),
        (b"2 2\ncaf\xe9 1 2\n\xe9t\xe9 1 2\n", "encoding=latin-1"),
        (b"2 2\nice cream " + ONE + b"\ntea " + ONE + b"\n", "holds a space|middle of a vector"),
        ("2 2\ra 1 2\rb 1 2\r", "carriage returns"),
        ("1 2\na 1 2\n".encode("utf-16"), "UTF-16"),
        ("1 99999999999\na 1 2", "limits are"),
        (gzip.compress(b"2 2\na 1 2\nb" + b" 1" * 3_000_000), "line 3: .* limit"),
        (gzip.compress(b"a" + b" 1" * 3_000_000), "line 1: .* limit"),
        (gzip.compress(b"2 2\n" + b"a" * 3_000_000), "limit of 10,000 bytes"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_what_is_refused(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        load(tmp_path, content)


def test_zipped_vectors(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.vec.zip", "w") as archive:
        archive.writestr("a.vec", "2 2\ntea 1 0\ncake 1 1\n")
    assert lightning_lm.load(tmp_path / "a.vec.zip").words == ["tea", "cake"]
    with zipfile.ZipFile(tmp_path / "a.vec.zip", "a") as archive:
        archive.writestr("b.vec", "1 2\ntea 1 0\n")
    with pytest.raises(UserError, match="holds 2 files"):
        lightning_lm.load(tmp_path / "a.vec.zip")


def test_whole_models_are_named_with_a_way_out_that_works(tmp_path):
    models = pytest.importorskip("gensim.models")
    model = models.FastText([["tea", "cake"]], vector_size=4, min_count=1, bucket=10, epochs=1, workers=1)
    model.wv.save(str(tmp_path / "a.kv"))
    models.fasttext.save_facebook_model(model, str(tmp_path / "a.bin"))
    ways = {"a.kv": models.KeyedVectors.load, "a.bin": models.fasttext.load_facebook_vectors}
    for name, way in ways.items():
        with pytest.raises(UserError, match=rf"{way.__name__}\(PATH\).save_word2vec_format"):
            lightning_lm.load(tmp_path / name)
        way(str(tmp_path / name)).save_word2vec_format(str(tmp_path / "vectors.vec"))
        np.testing.assert_allclose(lightning_lm.load(tmp_path / "vectors.vec").vector("tea"), model.wv["tea"])


@pytest.mark.parametrize("format", ["word2vec", "word2vec_binary"])
def test_phrases_are_exported_with_underscores(tmp_path, format):
    models = pytest.importorskip("gensim.models")
    model = load(tmp_path, "3 2\ntea 1 0\nice cream 0 1\ncake 1 1\n")
    model.export(format, tmp_path / "out")
    peer = models.KeyedVectors.load_word2vec_format(tmp_path / "out", binary="binary" in format)
    back = lightning_lm.load(tmp_path / "out")
    assert peer.index_to_key == back.words == ["tea", "ice_cream", "cake"]
    assert peer.vectors.tolist() == back.vectors.tolist() == [[1, 0], [0, 1], [1, 1]]
    with pytest.raises(UserError, match="'a b' and 'a_b'"):
        load(tmp_path, "a b 1 0\na_b 0 1\n").export(format, tmp_path / "clash")
    assert not (tmp_path / "clash").exists()


def test_a_damaged_file_is_read_or_refused(tmp_path):
    whole = [
        b"2 2\ntea 1.5 0\ncake -1 1e-3\n",
        b"tea 1.5 0\ncake -1 1e-3\n",
        b"2 2\na " + ONE + b"\nb " + ONE,
    ]
    generator, outcomes = random.Random(0), set()
    for _ in range(150):
        content = bytearray(generator.choice(whole))
        at = generator.randrange(len(content))
        content[at : at + 1] = generator.choice(
            [b"", b" ", b"\n", b"\r", b"\xff", b"\0", b"9" * 50, b"-", b"."]
        )
        try:
            model = load(tmp_path, bytes(content))
            assert (
                all(model.words)
                and len(model.words) == len(model.vectors)
                and np.isfinite(model.vectors).all()
            )
            outcomes.add("read")
        except UserError:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


def test_tables_and_missing_values_in_python(tmp_path):
    pandas = pytest.importorskip("pandas")
    model = load(tmp_path, "tea 1 0\ncoffee 1 0.1\ncake 0 1\n")
    frame = pandas.DataFrame({"text": pandas.array(["tea", None], "string"), "id": [1, 2]})
    for table in (frame, frame["text"], frame.to_dict("list")):
        assert [result.prediction for result in model.predict(table)] == ["coffee", None]
        assert model.embed(table).tolist() == [[1, 0], [0, 0]]
    assert model.embed([["tea", "cake"]]).tolist() == [[0.5, 0.5]]
    assert model.predict({"text1": ["tea"], "text2": ["cake"]})[0].prediction == 0
