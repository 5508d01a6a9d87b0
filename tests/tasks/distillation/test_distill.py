"""`recipe=distill`, with the zoo's models and tiny ones as teachers."""

import csv
import re

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer
from sklearn.decomposition import PCA

import lightning_lm
from lightning_lm import Distillation, MLSTMClassifier, TeacherData, UserError
from lightning_lm.tasks.distillation import teacher as teachers
from lightning_lm.tasks.distillation.projection import Projection
from lightning_lm.tasks.distillation.teacher import Teacher

pytestmark = pytest.mark.usefixtures("blank_figures")
XLNET = ["model.hidden_size=16", "model.token_dropout=0", "model.dropout=0", "optimizer.lr=1e-2"]
MLSTM = ["model=mlstm_classifier", "model.hidden_size=12", "optimizer.lr=2e-2"]
TEXTS = ["The film is good", "I found it very awful", "Well, it is dull"]


@pytest.fixture(scope="module")
def texts(reviews):
    with open(reviews, newline="", encoding="utf-8") as file:
        return [row["text"] for row in csv.DictReader(file)]


@pytest.fixture
def distill(cli, texts, tmp_path):
    (tmp_path / "texts.txt").write_text("\n".join(texts), encoding="utf-8")

    def run(*settings, name="run", **expected):
        where = [f"data.train={tmp_path / 'texts.txt'}", f"output_dir={tmp_path / name}"]
        return cli("train", "recipe=distill", "hardware=cpu", *where, *settings, **expected)

    return run


def probabilities(checkpoint, texts):
    return np.array(
        [list(row.probabilities.values()) for row in lightning_lm.load(checkpoint).predict(texts)]
    )


def test_a_student_learns_soft_labels_from_unlabelled_text(distill, classifier, reviews, texts, tmp_path):
    scores = distill(
        f"teacher={classifier.folder}", *XLNET, "trainer.max_epochs=8", f"data.test={reviews}"
    ).json
    student, teacher = probabilities(tmp_path / "run", texts), probabilities(classifier, texts)
    assert np.abs(student - teacher).mean() < 0.1 and "val_accuracy" not in scores
    assert scores["test_agreement"] == pytest.approx(np.mean(student.argmax(1) == teacher.argmax(1)))
    assert scores["test_loss"] == pytest.approx(-(teacher * np.log(student)).sum(1).mean(), abs=1e-4)
    assert scores["test_accuracy"] > 0.9 and scores["test_teacher_accuracy"] == 1
    right = student.argmax(1) == teacher.argmax(1)
    assert scores["test_calibration_error"] == pytest.approx(
        abs(right.mean() - student.max(1).mean()), abs=0.02
    )
    assert scores["val_rows_per_second"] > 0 and scores["val_teacher_rows_per_second"] > 0


@pytest.mark.parametrize(
    "student", [XLNET, [*MLSTM, "model.pooling=last", "data.batch_size=16"]], ids=["xlnet", "mlstm"]
)
def test_a_student_learns_embeddings_and_has_no_classes(cli, distill, student, reviews, texts, tmp_path):
    scores = distill("teacher=mlstm-reviews", *student, "trainer.max_epochs=8", f"data.test={reviews}").json
    vectors = lightning_lm.load(tmp_path / "run").embed(texts)
    cosines = [
        np.corrcoef(each - each.mean(0))
        for each in (vectors, lightning_lm.load("mlstm-reviews").embed(texts))
    ]
    assert scores["test_agreement"] > 0.6 and np.corrcoef(cosines[0].ravel(), cosines[1].ravel())[0, 1] > 0.6
    assert "pretrained only" in cli("predict", f"checkpoint={tmp_path / 'run'}", "text=good", expect=2).err


def test_an_untrained_xlnet_starts_as_the_mean_of_the_teachers_words(texts):
    data = TeacherData({"text": texts}, teacher="xlnet-small-imdb", learn="embeddings")
    student = lightning_lm.XLNetClassifier.for_data(data, hidden_size=32, num_layers=2, num_heads=2)
    model = Distillation.for_student(student, data, untrained=True).predictor()
    means = [
        model.network.embedding(ids[mask]).mean(0)
        for ids, _, mask, _ in zip(*model.encode(TEXTS).values(), strict=True)
    ]
    assert torch.cosine_similarity(torch.from_numpy(model.embed(TEXTS)), torch.stack(means)).min() > 0.5


def test_a_resumed_run_ends_as_an_unbroken_one_and_asks_the_teacher_nothing(
    cli, distill, tmp_path, monkeypatch
):
    settings = ["teacher=mlstm-reviews", *XLNET, "schedule.total_steps=6", "data.split=[1]"]
    distill(*settings, "trainer.max_steps=6", name="whole")
    distill(*settings, "trainer.max_steps=3", name="broken")
    monkeypatch.setattr(Teacher, "_write_shard", None)
    cli("train", f"resume={tmp_path / 'broken'}", "trainer.max_steps=6")
    whole, broken = (lightning_lm.load(tmp_path / name).embed(TEXTS) for name in ("whole", "broken"))
    np.testing.assert_array_equal(whole, broken)


def test_the_cache_holds_each_text_once_for_each_teacher(tmp_path, monkeypatch):
    monkeypatch.setattr(teachers, "SHARD_ROWS", 2)
    for _ in range(2):  # new weights in the same folder
        MLSTMClassifier(4).save_pretrained(tmp_path)
        teacher, asked = Teacher(tmp_path, batch_size=1), ["", *TEXTS, "\ud800", *TEXTS[::-1]]
        teacher.outputs(TEXTS[:2])
        np.testing.assert_allclose(teacher.outputs(asked), teacher.compute(asked), atol=1e-6)
        assert sum(len(np.load(shard)["keys"]) for shard in teacher.cache.iterdir()) == 5


@pytest.mark.parametrize(
    ("arguments", "columns", "label"),
    [
        ({"labels": ["a", "b", "c"]}, {"label": ["c", ""]}, [0, 0, 1]),
        ({"labels": ["a", "b"], "task": "multilabel"}, {"a": [1, None], "b": [0, None]}, [1, 0]),
        ({"task": "regression"}, {"label": [2.5, None]}, [2.5]),
    ],
)
def test_labels_are_mixed_into_the_targets_of_every_task(tmp_path, arguments, columns, label):
    MLSTMClassifier(4, **arguments).save_pretrained(tmp_path / "teacher")
    table = {"text": TEXTS[:2], **columns}
    options = {"label_column": list(columns), "teacher": tmp_path / "teacher", "label_weight": 0.25}
    data = TeacherData(table, table, **options)
    module = Distillation.for_student(MLSTMClassifier.for_data(data, hidden_size=4), data)
    taught = data.teacher.compute(TEXTS[:2])
    expected = [0.25 * np.array(label) + 0.75 * taught[0], taught[1]]
    np.testing.assert_allclose(data.rows["train"].targets, expected, atol=1e-6)

    module.network.load_state_dict(data.teacher.predictor.network.state_dict())
    Trainer(accelerator="cpu", logger=False, enable_checkpointing=False).validate(module, data)
    assert module.scores["val"]["agreement"] == pytest.approx(1)


def test_the_projection_is_onto_the_principal_components():
    rows = np.random.default_rng(0).normal(size=(50, 5)) * [5, 1, 3, 2, 4] + 7
    np.testing.assert_allclose(Projection.fit(rows, 3)(rows), PCA(3).fit_transform(rows), atol=1e-9)
    assert Projection.fit(rows, 8)(rows).shape == (50, 8)


def test_labelled_rows_bring_a_baseline_and_the_start_names_the_student(
    distill, classifier, reviews, tmp_path
):
    start = [f"teacher={classifier.folder}", f"init_from={classifier.folder}", f"data.train={reviews}"]
    scores = distill(*start, "trainer.max_steps=1").json
    assert scores["baseline_accuracy"] == scores["val_teacher_accuracy"] == 1
    assert lightning_lm.load(tmp_path / "run").card.family == "mlstm_classifier"


def test_the_report_quotes_the_labelled_rows_that_the_student_gets_wrong(distill, classifier, tmp_path):
    rows = [("It is a superb one, and long enough", ""), ("The film is awful", "neg"), ("good", "")]
    rows += [("I found it very very great", "neg"), ("It is good", "pos"), ("I found it dull", "neg")]
    with open(tmp_path / "test.csv", "w", newline="") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    start = [f"teacher={classifier.folder}", f"init_from={classifier.folder}", "trainer.max_steps=1"]
    distill(*start, f"data.test={tmp_path / 'test.csv'}")
    page = re.sub("<[^>]*>", "", (tmp_path / "run" / "report.html").read_text("utf-8"))
    assert "test.csv, line 5" in page and rows[3][0] in page and rows[0][0] not in page
    assert "have no label, and are left out: 2" in page


def test_a_unit_is_taught_beside_the_classes(distill, classifier, tmp_path):
    unit = ["distillation._target_=lightning_lm.UnitDistillation", "model.unit=3", "model.word_rows=500"]
    settings = [f"teacher={classifier.folder}", *MLSTM, *unit, "trainer.max_epochs=12"]
    assert "lm_loss_weight" in distill(*settings, expect=2).err
    assert distill(*settings, "model.lm_loss_weight=0.1", "distillation.hints=0.1").json["val_agreement"] == 1
    model = lightning_lm.load(tmp_path / "run")
    assert model.sentiment_unit() == (3, 1) and len(model.generate(length=5, value=1, seed=0).encode()) == 5
    assert model.trace("The film is superb")[1][-1] > 0.2 > -0.2 > model.trace("The film is awful")[1][-1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ([], "needs a teacher"),
        (["teacher=scene-text-small"], "a classifier or an encoder of texts"),
        (["teacher=mlstm-reviews", "data.learn=labels"], "no labels to teach"),
        (["teacher=mlstm-reviews", "model=mlstm_lm"], "a text classifier as the student"),
        (["teacher=mlstm-sentiment", *MLSTM, "model.labels=[a,b]"], "must be the teacher's"),
        (["teacher=mlstm-sentiment", "data.label_weight=2"], "less than or equal to 1"),
    ],
)
def test_mistakes_are_named(distill, settings, message):
    assert message in distill(*settings, expect=2).err


def test_labels_that_are_not_the_teachers_are_refused_or_ignored():
    table = {"text": TEXTS, "label": ["film", "book", "film"]}
    with pytest.raises(UserError, match="label_weight=0"):
        TeacherData(table, teacher="mlstm-sentiment").setup("fit")
    (data := TeacherData(table, teacher="mlstm-sentiment", label_weight=0)).setup("fit")
    assert data.rows["train"].targets.argmax(1).tolist() == [1, 0, 0]


def test_minus_one_is_no_label_for_a_teacher_of_two_classes():
    (data := TeacherData({"text": TEXTS, "label": [0, -1, 1]}, teacher="mlstm-sentiment")).setup("fit")
    np.testing.assert_array_equal(data.rows["train"].labels, [[1, 0], [np.nan, np.nan], [0, 1]])


def test_a_tfidf_teacher_passes_on_its_thresholds(cli, distill, reviews, texts, tmp_path):
    teacher = tmp_path / "teacher"
    cli("train", "recipe=tfidf", f"data.train={reviews}", "model.c_values=[1]", f"output_dir={teacher}")
    cut = float(np.quantile(probabilities(teacher, texts)[:, 1], 0.8)) + 1e-4
    lightning_lm.TfidfClassifier.from_pretrained(
        teacher, thresholds=[cut], tune_thresholds=False
    ).save_pretrained(tmp_path / "strict")
    settings = [f"teacher={tmp_path / 'strict'}", f"data.val={reviews}", "trainer.max_steps=6"]
    scores = distill(*settings, *XLNET).json
    assert lightning_lm.load(tmp_path / "run").card.arguments["thresholds"] == [cut]
    student, taught = (probabilities(tmp_path / name, texts)[:, 1] > cut for name in ("run", "strict"))
    truth = pd.read_csv(reviews).label == "pos"
    assert scores["val_agreement"] == pytest.approx(np.mean(student == taught))
    assert scores["val_accuracy"] == pytest.approx(np.mean(student == truth))
    assert scores["val_teacher_accuracy"] == pytest.approx(np.mean(taught == truth)) != 1


def test_a_resumed_run_refuses_another_teacher(cli, distill, tmp_path):
    MLSTMClassifier(4).save_pretrained(tmp_path / "teacher")
    distill(f"teacher={tmp_path / 'teacher'}", *MLSTM, "trainer.max_steps=1")
    MLSTMClassifier(4).save_pretrained(tmp_path / "teacher")
    refusal = cli("train", f"resume={tmp_path / 'run'}", "trainer.max_steps=2", expect=2).err
    assert "teacher is not the model" in refusal


def test_minus_one_beside_zero_and_one():
    bad, dull, good = (
        [f"Film {n} {end}" for n in range(20)] for end in ("is awful.", "is on Monday.", "is superb.")
    )

    def labels_of(teacher, *files):
        tables = [
            pd.DataFrame([(t, label) for texts, label in file for t in texts], columns=["text", "label"])
            for file in files
        ]
        (data := TeacherData(tables, teacher=teacher, label_weight=1)).setup("fit")
        return [
            None if np.isnan(row[0]) else data.teacher.labels.names[row.argmax()]
            for row in data.rows["train"].labels[::20]
        ]

    train, unsup, three_way = (
        [(bad, 0), (good, 1)],
        [(bad[:10] + good[:10], -1)],
        [(bad, -1), (dull, 0), (good, 1)],
    )
    assert labels_of("mlstm-sentiment-general", train, unsup) == ["negative", "positive", None]
    assert labels_of("mlstm-sentiment-general", three_way) == ["negative", "neutral", "positive"]
    assert labels_of("mlstm-sentiment", train + unsup) == ["negative", "positive", None]
    with pytest.raises(UserError, match=r"rows of 0 the most negative.*unlabelled=\[-1\]"):
        labels_of("mlstm-sentiment-general", train + unsup)
    with pytest.raises(UserError, match=r"rows of -1 the most negative.*unlabelled=\[0\]"):
        labels_of("mlstm-sentiment", three_way)


def test_a_student_of_the_teacher_alone_keeps_to_its_languages():
    for labels, languages in ((["", "", ""], ["en"]), ([1, 0, 0], [])):
        data = TeacherData({"text": TEXTS, "label": labels}, teacher="mlstm-sentiment")
        module = Distillation.for_student(MLSTMClassifier.for_data(data, hidden_size=4), data)
        assert module.card().languages == languages


def test_the_copies_of_a_text_stay_on_one_side():
    table = {"text": [f"Film {n % 10}" for n in range(40)]}
    (data := TeacherData(table, teacher="mlstm-sentiment", split=[4, 1])).setup("fit")
    assert len(data.rows["val"].texts) == 8 and set(data.rows["val"].texts).isdisjoint(
        data.rows["train"].texts
    )


def test_an_english_teacher_labels_no_german():
    texts = ["Das Hotel war wunderbar.", "Das Essen war leider kalt und teuer.", "It was good."]
    data = lightning_lm.TeacherData({"text": texts}, teacher="mlstm-sentiment")
    with pytest.raises(lightning_lm.UserError, match="2 of 3 texts are in another language, such as German"):
        data.setup("fit")


def test_a_subclass_is_no_teacher(tmp_path):
    class Mine(MLSTMClassifier):
        pass

    Mine(hidden_size=4).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="Mine, and a class of your own cannot teach"):
        Teacher(tmp_path)
