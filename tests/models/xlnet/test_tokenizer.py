import numpy as np
import pytest
import sentencepiece
from hypothesis import given, settings
from hypothesis import strategies as st

from lightning_lm.errors import UserError
from lightning_lm.models.xlnet.settings import XLNetSettings
from lightning_lm.models.xlnet.tokenizer import XLNetTokenizer, preprocess, train_vocabulary
from lightning_lm.tasks.classification.tokens import CONTROL, kept_places

seeded = settings(derandomize=True, deadline=None, database=None)
CLS, SEP, PAD = 3, 4, 5


def test_preprocessing():
    assert preprocess("  Café\t\n``ﬁne''\x85 ", False) == 'Cafe "fine"'
    assert preprocess("ÉCOLE", True) == "ecole"


def test_layout_of_one_text_and_of_a_pair(vocabulary):
    tokenizer = XLNetTokenizer(XLNetSettings(tokenizer=vocabulary))
    (the,), (film,) = tokenizer.ids("the"), tokenizer.ids("film")
    batch = tokenizer.encode([("the film", "film"), "the", ("the", " "), ""])
    assert batch["ids"].tolist() == [
        [the, film, SEP, film, SEP, CLS],
        *[[PAD, PAD, PAD, the, SEP, CLS]] * 2,
        [PAD, PAD, PAD, PAD, SEP, CLS],
    ]
    assert batch["segments"].tolist()[:2] == [[0, 0, 0, 1, 1, 2], [4, 4, 4, 0, 0, 2]]
    assert batch["mask"].sum(1).tolist() == [6, 3, 3, 2]


@pytest.mark.parametrize("text", ["in 1999, and", "for 19, or 9, minutes", "a9,", "film9, the"])
def test_a_comma_after_a_digit_is_a_piece_of_its_own(vocabulary, text):
    tokenizer = XLNetTokenizer(XLNetSettings(tokenizer=vocabulary))
    plain = tokenizer.pieces.encode(text, out_type=str)
    pieces = tokenizer.pieces.id_to_piece(tokenizer.ids(text))
    assert any(piece.endswith("9,") for piece in plain)
    assert pieces.count(",") == text.count(",")
    assert "".join(pieces) == "".join(plain)  # no start of a word came or went


@seeded
@given(text=st.text() | st.sampled_from(["<cls>", "a <sep> b", "<pad>", "\ud800"]))
def test_no_text_makes_a_control_token(vocabulary, text):
    ids = XLNetTokenizer(XLNetSettings(tokenizer=vocabulary)).encode([text])["ids"][0].tolist()
    assert ids[-2:] == [SEP, CLS]
    assert not {CLS, SEP, PAD} & set(ids[:-2])


@seeded
@given(st.integers(0, 30), st.integers(0, 30), st.integers(8, 40), st.sampled_from(["head", "tail", "both"]))
def test_truncation_takes_from_the_longer_text_and_the_second_on_a_tie(first, second, limit, truncation):
    sides = np.array([0] * first + [CONTROL] + [1] * second + [CONTROL] * (2 if second else 1))
    counts = [first, second]
    while sum(counts) + (sides == CONTROL).sum() > limit:
        counts[counts[0] <= counts[1]] -= 1
    keep = kept_places(sides, limit, truncation)
    assert keep[sides == CONTROL].all()
    for side, count in enumerate(counts):
        head, cut = {"head": count, "tail": 0, "both": count // 4}[truncation], (first, second)[side] - count
        assert keep[sides == side].tolist() == [True] * head + [False] * cut + [True] * (count - head)


def test_buckets_and_the_mark_of_a_truncated_row(vocabulary):
    tokenizer = XLNetTokenizer(XLNetSettings(tokenizer=vocabulary, max_length=100))
    batches = [tokenizer.encode(["the " * words], bucketed=True) for words in (1, 30, 31, 63, 98, 99)]
    assert [batch["ids"].shape[1] for batch in batches] == [32, 32, 64, 100, 100, 100]
    assert [batch["truncated"].item() for batch in batches] == [False] * 5 + [True]


def test_a_trained_vocabulary_has_the_released_control_ids_and_repeats():
    texts = ["The quick brown fox. " * 400, "jumps over the lazy dog", "長い文" * 3000]
    vocabulary = train_vocabulary(texts, 500, lowercase=True)
    pieces = sentencepiece.SentencePieceProcessor(model_proto=vocabulary)
    assert pieces.id_to_piece(list(range(9))) == [
        f"<{name}>" for name in ("unk", "s", "/s", "cls", "sep", "pad", "mask", "eod", "eop")
    ]
    assert 0 not in XLNetTokenizer(XLNetSettings(tokenizer=vocabulary, lowercase=True)).ids("THE FOX 長い")
    assert train_vocabulary(texts, 500, lowercase=True) == vocabulary
    with pytest.raises(UserError, match=r"Raise model\.vocab_size"):
        train_vocabulary(texts[:2], 12, lowercase=True)


@pytest.mark.parametrize("content", [b"<html>", b""])
def test_another_file_is_refused(content):
    with pytest.raises(UserError, match=r"spiece\.model"):
        XLNetTokenizer(XLNetSettings(tokenizer=content))
