import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from scipy.special import gammaln

import lightning_lm
from lightning_lm import TopicData, TopicModel

QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}


def letters(model):
    """For each topic, the first letters of its top words."""
    return sorted("".join(sorted({word[0] for word in topic.words})) for topic in model.topics())


def counts_of(run):
    return lightning_lm.load(run).network.counts.get().to_dense()


@pytest.mark.parametrize("sampler", ["gibbs", "metropolis"])
@pytest.mark.parametrize("threads", [1, 2])
def test_planted_topics_are_found(planted, sampler, threads):
    def chain(seed):
        data = TopicData(planted, batch_size=4000, seed=seed)
        module = TopicModel.for_data(data, num_topics=4, sampler=sampler, learn_alpha=True)
        Trainer(max_epochs=60, **QUIET).fit(module, data)
        return module

    torch.set_num_threads(threads)
    module = max(map(chain, range(3)), key=lambda module: module.scores["train"]["log_likelihood_per_token"])
    model = module.predictor()
    assert letters(model) == list("abcd")
    alpha, common = module.network.prior, model.predict("a1 a2 a3")[0].prediction
    assert alpha[common] > 2 * np.delete(alpha, common).max()


def test_the_likelihood_is_the_formula(planted):
    data = TopicData(planted, batch_size=3000)
    module = TopicModel.for_data(data, num_topics=5, alpha=0.3, beta=0.02)
    for _ in range(2):  # a second fit goes on with the same sample
        (trainer := Trainer(max_epochs=2, **QUIET)).fit(module, data)
    checkpoint = {}
    module.on_save_checkpoint(checkpoint)
    topics, words = checkpoint["assignments"]["topics"].numpy(), module.network.counts.get().to_dense()
    documents = np.eye(5)[topics].reshape(200, 40, 5).sum(1)
    assert trainer.current_epoch == 2 and words.sum() == 8000
    expected = (gammaln(1.5) - gammaln(41.5)) * 200 + (gammaln(documents + 0.3) - gammaln(0.3)).sum()
    expected += (gammaln(words + 0.02) - gammaln(0.02)).sum() + (
        gammaln(0.96) - gammaln(words.sum(0) + 0.96)
    ).sum()
    assert module.scores["train"]["log_likelihood_per_token"] == pytest.approx(expected / 8000)


def test_a_resumed_run_is_the_same_run(cli, planted, tmp_path):
    common = [
        "train",
        "recipe=lda",
        f"data.train={planted}",
        "data.batch_size=3000",
        "model.learn_alpha=true",
    ]
    cli(*common, "trainer.max_epochs=31", f"output_dir={tmp_path}/whole")
    cli(*common, "trainer.max_epochs=31", "trainer.max_steps=65", f"output_dir={tmp_path}/parts")
    cli("train", f"resume={tmp_path}/parts", "trainer.max_steps=-1")
    cli(*common, "trainer.max_epochs=31", "seed=1", f"output_dir={tmp_path}/other")
    assert np.array_equal(counts_of(tmp_path / "whole"), counts_of(tmp_path / "parts"))
    assert not np.array_equal(counts_of(tmp_path / "whole"), counts_of(tmp_path / "other"))


def test_no_document_is_cut_and_the_empty_are_reported(cli, tmp_path):
    (path := tmp_path / "texts.jsonl").write_text(
        "\n".join(json.dumps({"text": text}) for text in ["one two " * 40_000, "", "rare", "The two"])
    )
    settings = ["model.num_topics=3", "trainer.max_epochs=1", "data.stop_words=[the]", "data.batch_size=1000"]
    outcome = cli("train", "recipe=lda", f"data.train={path}", *settings, f"output_dir={tmp_path}/run")
    assert counts_of(tmp_path / "run").sum() == 80_001
    assert "2 documents have no word" in outcome.err and "2 more are outside" in outcome.err


def test_limits_on_the_words(tmp_path):
    (path := tmp_path / "text.txt").write_text(
        "top " * 9 + "the " * 8 + "ab " * 7 + "one " * 6 + "two " * 5 + "six six rare"
    )
    (stop := tmp_path / "stop.txt").write_text("The\n")
    limits = {"min_count": 2, "drop_commonest": 1, "min_length": 3, "stop_words": str(stop)}
    assert TopicModel.for_data(TopicData(path, **limits)).vocabulary.words == ["one", "two", "six"]
    assert TopicModel.for_data(TopicData(path, max_words=2, **limits)).vocabulary.words == ["one", "two"]


def test_new_text_adds_its_words_to_a_trained_model(cli, topic_run, tmp_path):
    (path := tmp_path / "more.txt").write_text("b1 b2 b3 b4 novel b5\n" * 20)
    cli(
        "train",
        "recipe=lda",
        f"init_from={topic_run.folder}",
        f"data.train={path}",
        "trainer.max_epochs=30",
        f"output_dir={tmp_path}/run",
    )
    old, new = lightning_lm.load(topic_run.folder), lightning_lm.load(tmp_path / "run")
    assert new.predict("novel novel")[0].prediction == old.predict("b1 b2")[0].prediction


def test_predictions_repeat_and_ignore_their_company(cli, topic_run):
    model, texts = lightning_lm.load(topic_run.folder), ["a1 b2 A3 zebra a4", "", "c1 c2"]
    first, empty, last = model.predict(texts)
    assert model.predict(["c2 c1"]) == model.predict([["c1", "c2"]]) == [last]
    assert first.topic_words.startswith("a") and first.unknown_words == 1
    assert first.confidence == pytest.approx(3.1 / 4.4, abs=0.02)
    assert sum(first.probabilities.values()) == pytest.approx(1)
    assert empty.prediction is None and empty.error
    assert np.allclose(model.embed(texts)[1], 0.25)
    assert (
        cli("predict", f"checkpoint={topic_run.folder}", "text=c1 c2").json["probabilities"]
        == last.probabilities
    )


def test_the_scores_match_their_definitions(cli, topic_run, planted):
    scores = cli("evaluate", f"checkpoint={topic_run.folder}", f"data.test={planted}").json
    documents, values = [set(line.split()) for line in planted.read_text().split("\n")], []
    for topic in lightning_lm.load(topic_run.folder).topics():
        shares = np.array([[word in document for document in documents] for word in topic.words], float)
        both = shares @ shares.T / 200
        values += list(
            (np.log(both / np.outer(*[both.diagonal()] * 2)) / -np.log(both))[np.triu_indices(10, 1)]
        )
    assert scores["npmi"] == pytest.approx(np.mean(values))
    truth = 12 * np.exp(-0.8 * np.log(0.8) - 0.2 * np.log(0.2))
    assert truth < scores["perplexity"] < 1.1 * truth
    trained = topic_run.metrics["train_log_likelihood_per_token"]
    assert scores["log_likelihood_per_token"] == pytest.approx(trained, abs=0.06)


def test_the_page_shows_documents_as_text(cli, topic_run, tmp_path):
    (path := tmp_path / "new.txt").write_text("<script x> a1 a2 a3\nb1 b2")
    cli("explain", f"checkpoint={topic_run.folder}", f"input={path}", f"output={tmp_path}/page.html")
    for page in (Path(topic_run, "topic_report.html").read_text(), (tmp_path / "page.html").read_text()):
        assert page.count("<tr>") == 4 and "<small>document " in page and "<script x>" not in page
    assert "&lt;script x&gt; a1" in page
    cli("explain", f"checkpoint={topic_run.folder}", "text=a1 b1", f"output={tmp_path}/page.png")
    assert (tmp_path / "page.png").read_bytes().startswith(b"\x89PNG")


def test_lightlda_files_go_both_ways(cli, topic_run, planted, tmp_path):
    cli(
        "export",
        f"checkpoint={topic_run.folder}",
        "format=lightlda",
        f"input={planted}",
        f"output={tmp_path}/out",
    )
    lines = (tmp_path / "out/doc_topic.0").read_text().splitlines()
    assert len(lines) == 200 and lines[7].startswith("7  ")
    assert {sum(int(pair.split(":")[1]) for pair in line.split()[1:]) for line in lines} == {40}
    totals = " ".join(f"{k}:{n}" for k, n in enumerate(counts_of(topic_run.folder).sum(0)))
    assert (tmp_path / "out/server_0_table_1.model").read_text() == f"0 {totals}\n"
    cli("convert", f"input={tmp_path}/out", f"output={tmp_path}/back")
    assert np.array_equal(counts_of(tmp_path / "back"), counts_of(topic_run.folder))
    back, before = lightning_lm.load(tmp_path / "back"), lightning_lm.load(topic_run.folder)
    assert back.predict("a1 d2")[0].probabilities == before.predict("a1 d2")[0].probabilities
    assert back.topics() == before.topics(relevance=1)  # the files hold counts, and no way to rank them


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("hardware=cpu_ddp", "hardware=param_server"),
        ("hardware=cpu_fp16", "no half precision"),
        ("optimizer.lr=0.1", "no optimizer"),
        ("model.alpha=0", "model.alpha cannot be 0"),
        ("model.sampler=gibs", "gibbs"),
        ("data.min_count=100000", "data.min_count"),
        ("data.train=null", "Set data.train"),
    ],
)
def test_mistakes_are_named(cli, planted, tmp_path, override, message):
    data = [] if "data.train" in override else [f"data.train={planted}"]
    assert message in cli("train", "recipe=lda", *data, override, f"output_dir={tmp_path}/run", expect=2).err


def test_kos_reaches_the_likelihood_of_tomotopy(cli, shared, tmp_path):
    tomotopy = pytest.importorskip("tomotopy")
    path = shared / "data/uci_bow/docword.kos.txt.gz"
    ours = cli(
        "train",
        "recipe=lda",
        f"data.train={path}",
        "model.num_topics=20",
        "trainer.max_epochs=50",
        f"output_dir={tmp_path}",
    )
    peer, entries = tomotopy.LDAModel(k=20, alpha=0.1, eta=0.01, seed=1), np.loadtxt(path, int, skiprows=3)
    peer.optim_interval = 0
    for part in np.split(entries, np.flatnonzero(np.diff(entries[:, 0])) + 1):
        peer.add_doc(list(map(str, np.repeat(part[:, 1], part[:, 2]))))
    peer.train(50, workers=1)
    assert ours.json["train_log_likelihood_per_token"] == pytest.approx(peer.ll_per_word, abs=0.04)


@pytest.mark.ray
def test_two_workers_with_slices_and_a_resume_in_one_process(cli, planted, tmp_path):
    settings = [
        "model.num_topics=4",
        "data.batch_size=2000",
        "data.split=[9,1]",
        "hardware.strategy.memory_mb=0.02",
    ]
    settings += ["model.learn_alpha=true", "trainer.max_epochs=60", f"output_dir={tmp_path}/run"]
    scores = cli("train", "recipe=lda", "hardware=param_server", f"data.train={planted}", *settings).json
    assert scores["val_perplexity"] < 30  # 48 words, and the truth is 20
    shutil.rmtree(tmp_path / "run/model")
    later = cli("train", f"resume={tmp_path}/run", "hardware=cpu", "trainer.max_epochs=61").json
    assert later["train_log_likelihood_per_token"] > scores["train_log_likelihood_per_token"] - 0.05
    counts = counts_of(tmp_path / "run")
    assert counts.sum() == 180 * 40 and counts.min() == 0
