"""Settings that follow from the text, fine-tuning and character n-grams."""

import numpy as np
import pytest
from lightning.pytorch import Trainer, seed_everything

import lightning_lm
from lightning_lm import Word2Vec, WordVectorData
from lightning_lm.errors import UserError

pytestmark = pytest.mark.usefixtures("blank_figures")
STEMS = ["garden", "kitchen", "planet", "violin"]


def lines(endings, count=600):
    """Each line has forms of one stem."""
    random = np.random.default_rng(0)
    return [" ".join(stem + e for e in random.choice(endings, 8)) for stem in random.choice(STEMS, count)]


def fitted(texts, start=None, **arguments):
    seed_everything(0, verbose=False)
    data = WordVectorData.from_texts(texts)
    module = Word2Vec.for_data(data, start, embedding_size=21, subsample=0, **arguments)
    off = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    Trainer(accelerator="cpu", max_epochs=3, **off).fit(module, data)
    return module


@pytest.fixture(scope="module")
def starts(tmp_path_factory):
    folders = {ngrams: tmp_path_factory.mktemp("start") for ngrams in (False, True)}
    for ngrams, folder in folders.items():
        texts = lines(["", "s", "er", "ish", "ful", "y"])
        fitted(texts, ngrams=ngrams, keep_outputs=False).save_pretrained(folder)
    return folders


def stems_near(model, word):
    return {other[:4] for other in model.neighbours(word, top=4)}


def test_a_small_text_gets_more_epochs_and_a_resumed_run_keeps_them(cli, themes, tmp_path):
    common = ["train", "recipe=word2vec", f"data.train={themes}", "model.embedding_size=21"]
    result = cli(*common, "trainer.limit_train_batches=1", f"output_dir={tmp_path}/auto")
    assert "24,000 tokens, model.subsample=0.001 was chosen" in result.err
    assert "trainer.max_epochs=40 was chosen" in result.err and result.json["steps"] == 40
    model = lightning_lm.load(tmp_path / "auto")
    assert model.card.arguments["subsample"] == 0.001 and model.similarity("c1", "d1") < 0.5
    assert cli("train", f"resume={tmp_path}/auto", "trainer.max_epochs=41").json["steps"] == 41
    result = cli(*common, "model.subsample=0.5", "trainer.max_steps=2", f"output_dir={tmp_path}/given")
    assert "chosen" not in result.err and result.json["steps"] == 2


def test_other_families_need_a_number_of_epochs(cli, themes):
    result = cli("train", "recipe=lda", f"data.train={themes}", "trainer.max_epochs=auto", expect=2)
    assert "needs a number" in result.err


@pytest.mark.parametrize("ngrams", [False, True])
def test_frozen_words_stay_and_a_new_word_finds_its_place(starts, ngrams):
    texts = [line.replace("violiny", "cello") for line in lines(["s", "er", "y"])]
    before = lightning_lm.load(starts[ngrams])
    after = fitted(texts, starts[ngrams], old_word_rate=0).predictor()
    assert after.words == [*before.words, "cello"] and np.array_equal(after.vectors[:-1], before.vectors)
    assert stems_near(after, "cello") == {"viol"} and after.similarity("cello", "violin") > 0.8


def test_old_words_move_little_unless_they_are_let(starts):
    texts = [line.replace("gardens", "planet") for line in lines(["s", "er", "y"])]
    before = lightning_lm.load(starts[False])
    slow, free = (
        fitted(texts, starts[False], **rate).predictor().similarity("planet", before["planet"])
        for rate in ({}, {"old_word_rate": 1})
    )
    assert free < 0.6 and 0.85 < slow < 0.999


def test_a_resumed_fine_tuning_is_the_same_run(cli, starts, tmp_path):
    (path := tmp_path / "more.txt").write_text("\n".join(lines(["s", "like"], 100)))
    common = ["train", "recipe=word2vec", f"init_from={starts[True]}", f"data.train={path}"]
    common += ["schedule.total_steps=6", "hardware.threads=1"]
    cli(*common, "trainer.max_steps=6", f"output_dir={tmp_path}/whole")
    cli(*common, "trainer.max_steps=3", f"output_dir={tmp_path}/parts")
    cli("train", f"resume={tmp_path}/parts", "trainer.max_steps=6")
    assert np.array_equal(*(lightning_lm.load(tmp_path / name).vectors for name in ("whole", "parts")))


def test_unseen_words_get_the_vectors_that_gensim_makes_of_the_same_rows(cli, starts, tmp_path):
    model, peers = lightning_lm.load(starts[True]), pytest.importorskip("gensim.models.fasttext")
    peer = peers.FastTextKeyedVectors(21, 3, 6, model.card.arguments["ngram_buckets"])
    peer.index_to_key, peer.key_to_index = model.words, model.network.vocabulary.index
    peer.vectors_vocab, peer.vectors_ngrams = np.split(model.network.vectors.get(), [len(model)])
    peer.recalc_char_ngram_buckets()
    peer.adjust_vectors()
    assert np.allclose(model.vectors, peer.vectors, atol=1e-6)
    assert np.allclose(model["Gardening"], peer["gardening"], atol=1e-6)
    assert np.allclose(model.embed("gardening, planets"), peer[["gardening", "planets"]].mean(0), atol=1e-6)
    assert "violinist" in model and "two words" not in model and stems_near(model, "violinist") == {"viol"}
    assert cli("predict", f"checkpoint={starts[True]}", "text=kitchenette").json["prediction"][:4] == "kitc"
    result = cli("export", f"checkpoint={starts[True]}", "format=word2vec", f"output={tmp_path}/out.vec")
    assert "holds no n-grams" in result.err
    assert np.array_equal(lightning_lm.load(tmp_path / "out.vec").vectors, model.vectors)


@pytest.mark.parametrize(
    ("start", "arguments", "message"),
    [
        (None, {"ngrams": [6, 3]}, "shortest and the longest"),
        (None, {"ngrams": 3}, "shortest and the longest"),
        (None, {"ngram_buckets": 100}, "model.ngrams=true"),
        (None, {"ngrams": True, "ngram_buckets": 10**12}, "ngram_buckets cannot be"),
        (None, {"old_word_rate": -1}, "old_word_rate cannot be -1"),
        (None, {"old_words": 99}, "has only"),
        (False, {"ngrams": True}, "has ngrams=null"),
        (True, {"ngrams": False}, r"has ngrams=\[3, 6\]"),
        (True, {"ngram_buckets": 7}, "has ngram_buckets=10000"),
    ],
)
def test_mistakes_are_named(starts, start, arguments, message):
    with pytest.raises(UserError, match=message):
        Word2Vec.for_data(WordVectorData.from_texts(lines([""], 20)), starts.get(start), **arguments)


@pytest.mark.ray
@pytest.mark.slow
def test_two_workers_fine_tune_ngrams(cli, starts, tmp_path):
    texts = [line.replace("violiny", "cello") for line in lines(["s", "er", "y"])]
    (path := tmp_path / "more.txt").write_text("\n".join(texts))
    settings = ["model.old_word_rate=0", "model.subsample=0", "trainer.max_epochs=3", "hardware=param_server"]
    start = [f"init_from={starts[True]}", f"data.train={path}"]
    cli("train", "recipe=word2vec", *start, *settings, f"output_dir={tmp_path}/run")
    before, after = lightning_lm.load(starts[True]), lightning_lm.load(tmp_path / "run")
    assert np.array_equal(after.vectors[:-1], before.vectors) and stems_near(after, "cello") == {"viol"}
