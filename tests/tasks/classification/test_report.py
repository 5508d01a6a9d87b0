"""The HTML report, read back and held against scikit-learn and against `predict`."""

import csv
import random
import re
from html.parser import HTMLParser
from pathlib import Path
from xml.etree.ElementTree import TreeBuilder

import numpy as np
import pytest
import torch
from lightning.pytorch import Trainer
from sklearn import metrics
from torch.utils.data import DataLoader

import lightning_lm
from lightning_lm import MLSTMClassifier, TextClassificationData
from lightning_lm.tasks.classification import mistakes
from lightning_lm.tasks.classification.predictor import ClassifierPredictor

WORDS = {"<i>cat": "purr", "dog & co": "bark", "פרה": "moo", "hen": "cluck"}


class Page(HTMLParser):
    def __init__(self, content):
        super().__init__()
        self.builder = TreeBuilder()
        self.feed(content.decode())
        self.root = self.builder.close()

    def handle_starttag(self, tag, attributes):
        self.builder.start(tag, dict(attributes))
        if tag in ("meta", "br", "img"):
            self.builder.end(tag)

    def handle_endtag(self, tag):
        self.builder.end(tag)

    def handle_data(self, data):
        self.builder.data(data)

    def rows(self, where):
        return [list(map(text_of, row)) for row in self.root.findall(f".//div[{where}]//tbody/tr")]

    def mistakes(self):
        """Label, prediction, confidence, place and text of each."""
        found = self.root.findall(".//div[@class='mistake']")
        return [[*map(text_of, each.iter("dd")), text_of(each.find(".//p"))] for each in found]


def text_of(element):
    return "".join(element.itertext())


def write(path, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *rows])
    return path


def animals(count, classes, wrong=0.0):
    """A share `wrong` of the labels is drawn at random."""
    draw, rows = random.Random(count), []
    for number, name in enumerate(draw.choices(classes, k=count)):
        text = f"{' '.join(draw.sample(['it', 'did', 'so', 'then', 'well'], 2))} {WORDS[name]} {number}"
        rows.append((text, draw.choice(classes) if draw.random() < wrong else name))
    return rows


def percents(values):
    return ["\N{EN DASH}" if np.isnan(value) else f"{value:.1%}" for value in values]


def page_of(module, data):
    Trainer(logger=False, enable_progress_bar=False, accelerator="cpu").test(module, data, verbose=False)
    return Page(module.report_page())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("animals"), animals(80, list(WORDS))
    rows[40] = ("so then moo hunter2xyz", "hen")
    settings = [f"data.train={write(folder / 'train.csv', rows)}", f"output_dir={folder / 'run'}"]
    return lightning_lm.train("tfidf", [*settings, "model.c_values=[3]"])


def test_numbers_and_rows_agree_with_scikit_learn_and_predict(cli, run, tmp_path):
    rows = [*animals(70, list(WORDS)[:3], wrong=0.4), ("<script>purr</script> &amp;", "פרה")]
    rows += [(f"purr bark moo {'moo ' * n}", "פרה") for n in range(4)]
    test = write(tmp_path / "test.csv", [("two\nlines", ""), *rows])
    cli("evaluate", f"checkpoint={run.folder}", f"data.test={test}", f"output={tmp_path / 'r.html'}")
    page, model = Page(content := (tmp_path / "r.html").read_bytes()), lightning_lm.load(run)
    texts, truth = zip(*rows, strict=True)
    results, names = model.predict(texts), model.labels.names
    said, confidence = [r.prediction for r in results], np.array([r.confidence for r in results])

    scores = metrics.precision_recall_fscore_support(truth, said, labels=names, zero_division=np.nan)
    columns = list(map(list, zip(*page.rows("@id='class'"), strict=True)))
    assert columns[:3] == [names, percents(scores[0]), percents(scores[1])]
    assert list(map(float, columns[3])) == pytest.approx(np.nan_to_num(scores[2]), abs=6e-4)
    assert list(map(int, columns[4])) == scores[3].tolist() and 0 in scores[3]
    cells = [
        [cell.split("%") if cell else (0, 0) for cell in row[1:]] for row in page.rows("@class='matrix'")
    ]
    for shown, normalize in zip(np.array(cells, float).transpose(2, 0, 1), ("true", None), strict=True):
        expected = metrics.confusion_matrix(truth, said, labels=names, normalize=normalize)
        np.testing.assert_allclose(shown, expected * (100 if normalize else 1), atol=0.51)
    right = np.array(said) == np.array(truth)
    cuts = page.rows("@id='cut'")
    assert len(cuts) > 2
    for cut, share, accuracy, *_ in cuts:
        kept = confidence >= (0 if cut == "Any" else float(cut.split()[0]))
        assert [share, accuracy] == percents([kept.mean(), right[kept].mean() if kept.any() else np.nan])

    expected = [
        [truth[n], said[n], f"{confidence[n]:.3f}", f"test.csv, line {n + 4}", texts[n]]
        for n in np.flatnonzero(~right)
    ]
    assert sorted(page.mistakes()) == sorted(expected)
    assert (order := [row[2] for row in page.mistakes()]) == sorted(order, reverse=True)
    assert not {"script", "i"} & {element.tag for element in page.root.iter()}
    assert not re.search(b"https?:|" + bytes(tmp_path), content)


def test_a_run_shows_a_wrong_label_outside_its_model(run):
    page = Page(Path(run, "report.html").read_bytes())
    ((label, prediction, _, place, text),) = page.mistakes()
    assert (label, prediction, place, text) == ("hen", "פרה", "train.csv, line 42", "so then moo hunter2xyz")
    effects = {span.text: float(span.get("title")) for span in page.root.findall(".//span[@title]")}
    assert max(effects, key=effects.get) == "moo"
    files = [file for file in Path(run).rglob("*") if file.is_file()]
    assert [file.name for file in files if b"hunter2xyz" in file.read_bytes()] == ["report.html"]


def test_no_mistakes_and_other_outputs(cli, run, language_model, tmp_path):
    job = "evaluate", f"data.test={write(tmp_path / 'one.csv', [('moo', 'פרה')])}"
    cli(*job, f"checkpoint={run.folder}", f"output={tmp_path / 'r.html'}")
    assert "made no mistake" in (tmp_path / "r.html").read_text("utf-8")
    assert ".html or .png" in cli(*job, f"checkpoint={run.folder}", "output=r.pdf", expect=2).err
    refused = cli(*job, f"checkpoint={language_model.folder}", f"output={tmp_path / 'lm.html'}", expect=2)
    assert "Only a text classifier" in refused.err


def test_several_labels_and_regression():
    torch.manual_seed(0)
    texts, draw = [text for text, _ in animals(30, list(WORDS))], np.random.default_rng(0)
    module, flags = MLSTMClassifier(4, labels=list("abc"), task="multilabel"), draw.random((30, 3)) < 0.5
    table = {"text": texts, **dict(zip("abc", flags.T.astype(int).tolist(), strict=True))}
    page = page_of(module, TextClassificationData(test=table))
    said = [[name in result.prediction for name in "abc"] for result in module.predictor().predict(texts)]
    counts = metrics.multilabel_confusion_matrix(flags, said)
    shown = [list(map(int, row[5:])) for row in page.rows("@id='class'")]
    assert shown == [[each[1, 1], each[1, 0], each[0, 1]] for each in counts]
    assert page.rows("@id='cut'")[0][2] == f"{metrics.accuracy_score(flags, said):.1%}"
    assert len(page.mistakes()) == (flags != said).any(1).sum()

    module, values = MLSTMClassifier(4, task="regression"), draw.normal(size=30).round(2)
    page = page_of(module, TextClassificationData(test={"text": texts, "label": values.tolist()}))
    errors = abs(values - [result.prediction for result in module.predictor().predict(texts)])
    assert [row[4] for row in page.mistakes()] == [texts[n] for n in np.argsort(-errors)]
    assert page.root.find(".//img") is not None


def test_colouring_keeps_to_its_budget(monkeypatch):
    module, read, logits = MLSTMClassifier(4, task="regression"), [], ClassifierPredictor.logits
    monkeypatch.setattr(mistakes, "MOST_WORK", 2000 * sum(w.numel() for w in module.network.parameters()))
    monkeypatch.setattr(ClassifierPredictor, "logits", lambda self, t: read.extend(t) or logits(self, t))
    texts = ["long " * 1100, "很好看", *(f"{n} a few more words to leave out" for n in range(20))]
    page = page_of(module, TextClassificationData(test={"text": texts, "label": [99, 50] + [9] * 20}))
    assert 1000 < sum(map(len, read)) <= 2000 and read[:4] == ["很好看", "好看", "很看", "很好"]
    assert len(page.mistakes()) == 22 and page.mistakes()[0][4].endswith("and 500 more characters")


class Diverged(MLSTMClassifier):
    def forward(self, inputs):
        return super().forward(inputs) * torch.nan


class NeedsMore(MLSTMClassifier):
    def evaluation_step(self, batch):
        super().evaluation_step(batch | {"inputs": batch["inputs"] | {"age": 1}})

    def forward(self, inputs):
        return inputs.pop("age") + super().forward(inputs)


@pytest.mark.parametrize("kind", [Diverged, NeedsMore])
def test_words_that_cannot_be_coloured_are_still_shown(kind):
    table = pytest.importorskip("pandas").DataFrame({"text": ["a b", "c d"], "label": [9.5, 7.5]})
    page = page_of(kind(4, task="regression"), TextClassificationData(test=table))
    assert sorted(row[4] for row in page.mistakes()) == ["a b", "c d"]


def test_a_loader_of_ones_own_gets_the_numbers_and_no_texts():
    module = MLSTMClassifier(4)
    loader = DataLoader([("a", "negative"), ("a", "positive")], 2, collate_fn=module.collator())
    page = page_of(module, loader)
    assert page.rows("@id='cut'")[0] == ["Any", "100.0%", "50.0%", "2", "1"] and not page.mistakes()
