import numpy as np
import pytest
from scipy.stats import spearmanr

import lightning_lm


def knows_the_themes(model):
    return all({word[0] for word in model.neighbours(f"{theme}3", top=5)} == {theme} for theme in "cd")


@pytest.mark.parametrize(
    "settings",
    [
        [],
        ["model.method=cbow"],
        ["model.loss=hierarchical_softmax", "hardware.threads=2"],
        ["optimizer=adagrad"],
    ],
)
def test_words_of_a_theme_become_neighbours(cli, small, tmp_path, settings):
    metrics = cli("train", "recipe=word2vec", *small, *settings, f"output_dir={tmp_path}").json
    assert knows_the_themes(lightning_lm.load(tmp_path))
    # The least loss, if the ten words of a theme are equally likely: by softmax, or with 5 x 9/40 rivals.
    least = np.log(10) if "hierarchical" in str(settings) else np.log(2.125) + 1.125 * np.log(2.125 / 1.125)
    assert metrics["train_loss"] == pytest.approx(least, rel=0.08)


@pytest.mark.parametrize(
    "recipe", [["recipe=word2vec", "optimizer=adagrad", "model.ngrams=true"], ["recipe=multisense"]]
)
def test_a_resumed_run_is_the_same_run(cli, small, tmp_path, recipe):
    common = [
        "train",
        *recipe,
        *small,
        "schedule.total_steps=24",
        "hardware.threads=1",
    ]
    cli(*common, f"output_dir={tmp_path}/whole")
    cli(*common, "trainer.max_steps=11", f"output_dir={tmp_path}/parts")
    cli("train", f"resume={tmp_path}/parts", "trainer.max_steps=-1")
    assert np.array_equal(*(lightning_lm.load(tmp_path / name).vectors for name in ("whole", "parts")))


def test_new_words_join_a_model_that_kept_no_outputs(cli, small, tmp_path):
    cli("train", "recipe=word2vec", *small, "model.keep_outputs=false", f"output_dir={tmp_path}/first")
    (path := tmp_path / "more.txt").write_text("c1 c2 novel c3 c4\nd1 d2 d3 d4 d5\n" * 500)
    cli(
        "train",
        "recipe=word2vec",
        f"init_from={tmp_path}/first",
        f"data.train={path}",
        "model.subsample=0",
        "trainer.max_epochs=3",
        f"output_dir={tmp_path}/next",
    )
    model = lightning_lm.load(tmp_path / "next")
    assert np.array_equal(model.vector("a1"), lightning_lm.load(tmp_path / "first").vector("a1"))
    assert model.predict("novel")[0].prediction[0] == "c"


def test_queries_agree_with_gensim_on_the_exported_files(cli, vector_run, tmp_path):
    models, model = pytest.importorskip("gensim.models"), lightning_lm.load(vector_run.folder)
    for name in ("word2vec", "word2vec_binary"):
        cli("export", f"checkpoint={vector_run.folder}", f"format={name}", f"output={tmp_path}/{name}")
        peer = models.KeyedVectors.load_word2vec_format(tmp_path / name, binary="binary" in name)
        assert peer.index_to_key == model.words and np.array_equal(peer.vectors, model.vectors)
        peer.save_word2vec_format(str(tmp_path / "theirs.gz"), binary="binary" in name)
        cli("convert", f"input={tmp_path}/theirs.gz", f"output={tmp_path}/back", "overwrite=true")
        for source in ("back", name):
            back = lightning_lm.load(tmp_path / source)
            assert back.words == model.words and np.array_equal(back.vectors, model.vectors)
    assert model.similarity("a1", "B2") == pytest.approx(peer.similarity("a1", "b2"), abs=1e-6)
    expected = pytest.approx(dict(peer.most_similar(["b1", "c1"], ["a1"], topn=3)), abs=1e-5)
    assert model.analogy("a1", "b1", "c1", top=3) == expected
    assert (
        cli("predict", f"checkpoint={vector_run.folder}", "text=b1 - a1 + c1", "top=3").json["neighbours"]
        == expected
    )


def test_every_row_gets_an_answer_or_a_reason(cli, vector_run, tmp_path):
    (path := tmp_path / "pairs.csv").write_text("sentence1,sentence2\nc1,c2\nc1,zebra\n")
    known, unknown = cli("predict", f"checkpoint={vector_run.folder}", f"input={path}", "batch_size=1").rows
    assert known["prediction"] > 0.9 and unknown["prediction"] is None and "zebra" in unknown["error"]
    model = lightning_lm.load(vector_run.folder)
    assert np.allclose(
        model.embed(["C1, zebra d2", ""]), [(model.vector("c1") + model.vector("d2")) / 2, np.zeros(21)]
    )


def test_word_tests_of_each_layout(cli, vector_run, themes, tmp_path):
    model, pairs = (
        lightning_lm.load(vector_run.folder),
        [("c1", "c2", 9), ("c1", "d2", 1), ("a1", "both", 5), ("d1", "a1", 2)],
    )
    (tmp_path / "pairs.csv").write_text(
        "Word 1,Word 2,Mean\nc1,zebra,3\n" + "".join(f"{a},{b},{r}\n" for a, b, r in pairs)
    )
    (tmp_path / "scws").write_text(
        "".join(f"1\t{a}\tn\t{b}\tn\tc3 <b> {a} </b>\t<b> {b} </b> d3\t{r}\t0\n" for a, b, r in pairs)
    )
    answer = next(iter(model.analogy("c1", "c2", "d1")))
    (tmp_path / "questions.txt").write_text(f": part\nC1 C2 D1 {answer}\nc1 c2 d1 a1\n")
    (tmp_path / "README").write_text("Not a test.")
    sets = cli("evaluate", f"checkpoint={vector_run.folder}", f"data.test={tmp_path}").json["sets"]
    expected = spearmanr([model.similarity(a, b) for a, b, _ in pairs], [r for *_, r in pairs])[0]
    assert sets["pairs.csv"]["spearman"] == sets["scws"]["spearman"] == pytest.approx(expected)
    assert (sets["pairs.csv"]["skipped_rows"], sets["questions.txt"]["accuracy"]) == (1, 0.5)
    assert "line 1" in cli("evaluate", f"checkpoint={vector_run.folder}", f"data.test={themes}", expect=2).err


def test_a_word_of_two_themes_gets_a_sense_for_each(cli, sense_run):
    model = lightning_lm.load(sense_run.folder)
    first, second = model.predict(["a1 a2 [both] a3", "b4 <b>both</b> b5 b6"])
    assert first.prediction != second.prediction and min(first.confidence, second.confidence) > 0.9
    assert {word[0] for word in model.sense("both", "b1 b2 b3", top=5).neighbours} == {"b"}
    assert [sense.prior for sense in model.senses("both")] == pytest.approx([0.5, 0.5], abs=0.15)
    assert len(model.senses("c1")) == 1 and "Mark the word" in model.predict("a1 both")[0].error
    row = cli("predict", f"checkpoint={sense_run.folder}", "text=a1 a2 both a3", "word=both").json
    assert row["probabilities"] == first.probabilities


def test_the_originals_files_give_the_same_posterior(cli, sense_run, tmp_path):
    model = lightning_lm.load(sense_run.folder)
    for name in ("multisense", "multisense_binary"):
        cli("export", f"checkpoint={sense_run.folder}", f"format={name}", f"output={tmp_path}/{name}")
    lines = (tmp_path / "multisense").read_text().splitlines()
    rows = np.loadtxt(lines[lines.index("both 2") + 1 :][:2], np.float32)
    assert (
        lines[0] == "41 42 21"
        and b"both 2 " + rows.tobytes() + b"\n" in (tmp_path / "multisense_binary").read_bytes()
    )
    nodes = np.loadtxt(tmp_path / "multisense.nodes", skiprows=1)
    tree = {
        line.split()[0]: line.split()[2:] for line in (tmp_path / "multisense.tree").read_text().splitlines()
    }
    bits, path = np.array(tree["c1"], int).reshape(2, -1)
    joint = rows[:, 0] * np.abs(bits - 1 / (1 + np.exp(-rows[:, 1:] @ nodes[path].T))).prod(1)
    assert [sense.probability for sense in model.senses("both", "c1")] == pytest.approx(
        joint / joint.sum(), abs=1e-4
    )


def test_maps(cli, vector_run, sense_run, tmp_path):
    cli("explain", f"checkpoint={vector_run.folder}", f"output={tmp_path}/map.png")
    cli("explain", f"checkpoint={sense_run.folder}", "text=both", f"output={tmp_path}/map.html")
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    assert (tmp_path / "map.html").read_text().count("<tr>") == 2


@pytest.mark.parametrize(
    ("override", "message"),
    [("optimizer=adam", "adagrad"), ("optimizer.lr=1e9", "diverged"), ("data.split=[9,1]", "word tests")],
)
def test_mistakes_are_named(cli, small, tmp_path, override, message):
    assert (
        message in cli("train", "recipe=word2vec", *small, override, f"output_dir={tmp_path}", expect=2).err
    )


@pytest.mark.ray
@pytest.mark.parametrize(
    ("recipe", "staleness"), [("word2vec", 1), pytest.param("multisense", 0, marks=pytest.mark.slow)]
)
def test_two_workers(cli, small, tmp_path, recipe, staleness):
    hardware = ["hardware=param_server", f"hardware.strategy.staleness={staleness}"]
    metrics = cli("train", f"recipe={recipe}", *hardware, *small, f"output_dir={tmp_path}").json
    assert knows_the_themes(lightning_lm.load(tmp_path)) and metrics["train_loss"] < 2.7
