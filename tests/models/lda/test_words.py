import json
import random
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest

import lightning_lm
from lightning_lm import TopicData, TopicModel, UserError
from lightning_lm.io.tables.options import ReadOptions
from lightning_lm.models.lda.phrases import find_phrases, join_corpus, join_words
from lightning_lm.tasks.words import corpus as corpora
from lightning_lm.tasks.words.predictor import Bag

pytestmark = pytest.mark.usefixtures("blank_figures")
AUTO = {"min_count": "auto", "stop_words": "auto", "max_document_share": "auto"}


def train(folder, texts, **settings):
    common = {"data.train": {"text": texts}, "model.num_topics": 2, "trainer.max_epochs": 2}
    return lightning_lm.train("lda", {**common, "output_dir": str(folder), **settings})


@pytest.mark.parametrize("seed", range(5))
def test_a_corpus_is_joined_as_its_documents_are(seed, monkeypatch):
    monkeypatch.setattr(corpora, "_TOKENS_AT_ONCE", 16)
    generator, words = random.Random(seed), ["a", "b", "c", "a_b", "_"]
    documents = [generator.choices(words, k=generator.randrange(9)) for _ in range(60)]
    phrases = {f"{generator.choice(words)}_{generator.choice(words)}" for _ in range(8)} | {"a", "x_y"}
    joined = join_corpus(corpora.prepare_words({"text": documents}, corpora.WordTokenizer()), phrases, "text")
    found = [[joined.words[word] for word in joined.ids[a:b]] for a, b in pairwise(joined.offsets)]
    assert found == [join_words(document, phrases) for document in documents] != documents
    assert join_words(list("aaaba"), {"a_a", "a_b", "b_a", "a"}) == ["a_a", "a_b", "a"]


def test_phrases_are_those_of_gensims_npmi():
    phrases = pytest.importorskip("gensim.models.phrases")
    generator = random.Random(0)
    pieces = [f"w{n}" for n in range(300)] + [f"w{n} w{n + 1}" for n in range(0, 40, 2)] + ["new york"]
    documents = [" ".join(generator.sample(pieces, 12)).split() for _ in range(500)]
    corpus = corpora.prepare_words({"text": documents}, corpora.WordTokenizer())
    expected = phrases.Phrases(documents, min_count=5, threshold=0.5, scoring="npmi").export_phrases()
    found = find_phrases(corpus, np.ones(len(corpus.words), bool), 5)
    assert set(found) == set(expected) and "new_york" in found


def test_the_defaults_clean_the_text_and_prediction_does_the_same(cli, news, news_run):
    model, rows = lightning_lm.load(news_run), list(map(json.loads, news.read_text().splitlines()))
    assert "new_york" in model.words
    assert not {"br", "the", "don't", "acme", "https", "amp", "1999", "york"} & set(model.words)
    seen = Counter(word for row in rows for word in model.words_of(row["text"]))
    trained = model.network.counts.get().to_dense().sum(1).tolist()
    assert [seen[word] for word in model.words] == trained == model.network.vocabulary.counts.tolist()
    assert cli("evaluate", f"checkpoint={news_run.folder}", f"data.test={news}").json["tokens"] == sum(
        trained
    )
    assert model.predict("<b>New York</b>") == model.predict([["new_york"]])
    assert model.words_of(Bag(["new", "york"])) == ["new", "york"]


def test_short_texts_lose_only_markup_and_stop_words(news, news_run, tmp_path):
    texts = [" ".join(json.loads(row)["text"].split()[-30:]) for row in news.read_text().splitlines()]
    texts[:9] = [f"{text} vitamin c 2024" for text in texts[:9]]
    short, long = lightning_lm.load(train(tmp_path / "run", texts)), lightning_lm.load(news_run)
    assert {"york", "c", "2024"} <= set(short.words) and not {"new_york", "br", "and"} & set(short.words)
    further = lightning_lm.load(train(tmp_path / "further", texts, init_from=news_run.folder))
    chosen = [
        [model.card.arguments[key] for key in ("phrases", "relevance")] for model in (short, long, further)
    ]
    assert chosen == [[False, 1], [True, 0.3], [True, 1]]


def test_a_bag_that_may_count_its_words_from_one_is_refused(tmp_path):
    (tmp_path / "vocab.txt").write_text("apple\npear\nplum\n")
    (bag := tmp_path / "bag").write_text("0 1:2 2:1\n0 1:1 2:5\n")
    with pytest.raises(UserError, match=r"data\.format=svmlight"):
        TopicModel.for_data(TopicData(bag))
    for kind, words in (("svmlight", ["pear", "apple"]), ("libsvm", ["plum", "pear"])):
        module = TopicModel.for_data(TopicData(bag, format=kind))
        assert module.vocabulary.words == words
    with pytest.raises(UserError, match=r"data\.format=svmlight"):
        module.predictor().read(bag, ReadOptions())


def test_the_constructors_clean_nothing_unasked(news):
    words = TopicModel.for_data(TopicData(news)).vocabulary.words
    assert {"br", "the", "acme", "york"} <= set(words) and "new_york" not in words


def test_a_phrase_that_the_limits_take_is_two_words_again(news):
    module = TopicModel.for_data(TopicData(news, stop_words=["auto", "new_york"]), phrases=True)
    assert "york" in module.vocabulary.words and "new_york" not in module.vocabulary.words


@pytest.mark.parametrize(
    ("texts", "words"),
    [
        (["The cat sat on the mat.", "A dog is in the park."], {"cat", "sat", "mat", "dog", "park"}),
        (["to be or not to be"] * 9, {"to", "be", "or", "not"}),
        (["red apple pie"] * 50, {"red", "apple", "pie"}),
        (["12 13 14", "13 14 15"] * 9, {"12", "13", "14", "15"}),
    ],
)
def test_the_defaults_leave_a_small_text_its_words(texts, words):
    module = TopicModel.for_data(TopicData.from_texts(texts, **AUTO), phrases=True)
    assert set(module.vocabulary.words) == words


def test_a_stated_share_of_documents_is_kept_to():
    texts = ["all half one", "all half two", "all three", "all all four", ""]
    data = TopicData.from_texts(texts, min_count=1, max_document_share=0.5)
    assert set(TopicModel.for_data(data).vocabulary.words) == {"half", "one", "two", "three", "four"}
    with pytest.raises(UserError, match="max_document_share to null"):
        TopicModel.for_data(TopicData.from_texts(texts, min_count=1, max_document_share=0.1))
    with pytest.raises(UserError, match="less than or equal to 1"):
        TopicData.from_texts(texts, max_document_share=50)


def test_examples_are_the_documents_as_written(tmp_path):
    lines = ["", "Apples,<br/>pears &amp; plums.", "", "", "Cars, vans!"]
    (path := tmp_path / "text.txt").write_text("\n".join(lines))
    card = lightning_lm.load(
        train(tmp_path / "run", [], **{"data.train": str(path), "model.examples": 3})
    ).card
    found = {(each["document"], each["text"]) for each in json.loads(card.arguments["example_texts"])}
    assert found == {(1, "Apples, pears & plums."), (2, "Cars, vans!")}


def test_training_text_is_in_the_runs_page_and_in_nothing_that_is_shared(cli, tmp_path):
    texts = ["apples pears plums"] * 9 + ["cars vans lorries"] * 9 + ["Cars, vans, lorries, cars: hunter2xyz"]
    (path := tmp_path / "text.txt").write_text("\n".join(texts))
    first = train(tmp_path / "first", [], **{"data.train": str(path), "model.examples": 3})
    assert b"hunter2xyz" in (tmp_path / "first/model/examples.json").read_bytes()
    for name, start in (("new", None), ("further", first.folder)):
        folder = tmp_path / name
        train(folder, [], **{"data.train": str(path), "init_from": start})
        cli("export", f"checkpoint={folder}", "format=table", f"output={folder}/topics.csv")
        cli("export", f"checkpoint={folder}", "format=lightlda", f"output={folder}/counts")
        files = [file for file in folder.rglob("*") if file.is_file()]
        assert [file.name for file in files if b"hunter2xyz" in file.read_bytes()] == ["topic_report.html"]
    arguments = TopicModel.for_data(TopicData.from_texts(texts), first).card().arguments
    assert (arguments["examples"], arguments["example_texts"]) == (0, None)


def test_a_vocabulary_does_not_spell_out_its_text():
    module = TopicModel.for_data(TopicData.from_texts(["swordfish opens jane's safe"], **AUTO))
    assert module.vocabulary.words == sorted(module.vocabulary.words) and len(module.vocabulary) == 4


def test_a_segmenter_of_ones_own_is_never_loaded_from_a_card(tmp_path):
    def pairs(text):
        return [text[at : at + 2] for at in range(0, len(text), 2)]

    run = train(tmp_path / "run", ["北京大学", "上海银行"] * 5, **{"model.segmenter": pairs})
    with pytest.raises(UserError, match="segmenter="):
        lightning_lm.load(run)
    model = lightning_lm.load(run, segmenter=pairs)
    assert (
        set(model.words) == {"北京", "大学", "上海", "银行"}
        and model.predict("北京银行")[0].unknown_words == 0
    )
    with pytest.raises(UserError, match="segmenter cannot be"):
        lightning_lm.load(run, segmenter="builtins.list")


def test_prediction_reads_nested_texts_as_training_does(cli, news_run, tmp_path):
    (path := tmp_path / "nested.jsonl").write_text(json.dumps({"post": {"body": "sport1 sport2"}}))
    row = cli("predict", f"checkpoint={news_run.folder}", f"input={path}", "data.text_column=post.body").json
    assert row["topic_words"].startswith("sport")
