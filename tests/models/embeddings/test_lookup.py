"""Queries, and the names that gensim's users type."""

import numpy as np
import pytest

import lightning_lm
from lightning_lm.errors import UserError
from lightning_lm.models.embeddings.queries import QueryReader
from lightning_lm.tasks.words.corpus import WordTokenizer

KNOWN = {"king", "man", "woman", "x-ray", "c++", "ice cream", "-", "+"}


def read(text):
    reader = QueryReader(KNOWN, WordTokenizer())
    return " ".join(f"{'+' if sign > 0 else '-'}{word}" for word, sign in reader.terms(text)), reader.doubts


@pytest.mark.parametrize(
    ("text", "terms"),
    [
        ("king - man + woman", "+king -man +woman"),
        ("King-man+woman", "+king -man +woman"),
        ("king -man +woman", "+king -man +woman"),
        ("king \u2212 man", "+king -man"),
        ("-man king", "-man -king"),
        ("king- man", "+king -man"),
        ("X-ray-man+c++", "+x-ray -man +c++"),
        ("c++ - x-ray + ice cream", "+c++ -x-ray +ice cream"),
        ("king, man!", "+king +man"),
        ("-", "+-"),
    ],
)
def test_signs_need_no_spaces(text, terms):
    assert read(text) == (terms, [])


def test_a_hyphen_that_could_be_a_minus_is_never_guessed_in_silence(cli, vector_run):
    with pytest.raises(UserError, match="'king - man' to subtract"):
        read("king-man + woman")
    result = cli("predict", f"checkpoint={vector_run.folder}", "text=c1-d1")
    assert "were added" in result.err
    assert result.json["neighbours"] == lightning_lm.load(vector_run.folder).predict("c1 d1")[0].neighbours


def test_the_names_of_gensim_give_its_answers(vector_run):
    model = lightning_lm.load(vector_run.folder)
    peer = pytest.importorskip("gensim.models").KeyedVectors(21)
    peer.add_vectors(model.words, model.vectors)
    assert len(model) == len(peer) and list(model) == peer.index_to_key
    assert "a1" in model and "zebra" not in model and 3 not in model
    assert np.array_equal(model["a1"], peer["a1"]) and np.array_equal(model[["b2", "a1"]], peer[["b2", "a1"]])
    vector = model["b1"] - model["a1"] + model["c1"]
    for query in (["a1"], [vector], [[vector, "d1"]], [["b1", "c1"], ["a1"]], ["b1", "a1"]):
        found, expected = model.most_similar(*query, topn=4), peer.most_similar(*query, topn=4)
        assert dict(found) == pytest.approx(dict(expected), abs=1e-5)
    assert model.neighbours(vector.tolist()) == pytest.approx(dict(peer.similar_by_vector(vector)), abs=1e-5)
    assert model.predict("b1-a1+c1")[0].neighbours == pytest.approx(model.analogy("a1", "b1", "c1"))
    with pytest.raises(KeyError, match=r"^'zebra' is not in"):
        model["zebra"]


@pytest.mark.parametrize("vector", [np.ones(20), np.zeros(21), np.full(21, np.nan), ["a1", "b1"], None])
def test_a_bad_vector_is_refused(vector_run, vector):
    with pytest.raises(UserError, match="a vector of 21"):
        lightning_lm.load(vector_run.folder).neighbours(vector)
