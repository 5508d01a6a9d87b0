import re

import numpy as np
import pandas as pd
import pytest
import torch
from datasets import Dataset
from scipy.special import logit

import lightning_lm
from lightning_lm.tasks.classification.texts import unescaped

TEXTS = ["The film is good", "I found it awful", "This café was superb"]


@pytest.fixture(scope="module")
def model(classifier):
    return lightning_lm.load(classifier)


def test_a_blank_text_gets_no_class(model, caplog):
    results = model.predict([None, TEXTS[0], pd.NA, float("nan"), " \t\u00a0", TEXTS[1]])
    assert [result.prediction for result in results] == [None, "pos", None, None, None, "neg"]
    assert [result.error is None for result in results] == [False, True, False, False, False, True]
    assert results[0].confidence is None and results[0].probabilities is None
    assert "4 of 6 rows get no prediction" in caplog.text
    assert model.predict("")[0].error


@pytest.mark.parametrize("table", [pd.DataFrame, dict, Dataset.from_dict, lambda c: pd.Series(c["text"])])
def test_a_table_is_scored_by_its_text_column(model, table):
    data = table({"id": [7, 8, 9], "text": TEXTS})
    assert model.predict(data) == model.predict(TEXTS)
    np.testing.assert_array_equal(model.embed(data), model.embed(TEXTS))


def test_an_mlstm_explains_a_class_by_its_words(tmp_path):
    torch.manual_seed(0)
    model = lightning_lm.MLSTMClassifier(8, labels=["anger", "joy", "sadness", "surprise"]).predictor()
    model.explain(tmp_path / "a.html", text="so very sad", label="sadness")
    page = (tmp_path / "a.html").read_text("utf-8")
    whole, cut = (result.probabilities["sadness"] for result in model.predict(["so very sad", "so very"]))
    shown = float(re.search(r'title="([^"]+)">sad<', page)[1])
    assert shown == pytest.approx(logit(whole) - logit(cut), abs=1e-3) and "more sadness" in page
    model.explain(tmp_path / "a.html", text="so very sad")
    assert f"more {model.predict('so very sad')[0].prediction}" in (tmp_path / "a.html").read_text("utf-8")


def test_only_whole_entities_are_decoded():
    assert unescaped(("terms &notes; &regions;", "&not; can&amp;#39;t")) == (
        "terms &notes; &regions;",
        "¬ can't",
    )
