"""The zoo's adapters, on their real bases."""

from functools import lru_cache
from pathlib import Path

import pandas as pd
import pytest

import lightning_lm

pytestmark = pytest.mark.hub
SIGNED = "Hello,\n{} The order number is 58213, and I am at home after six.\nKind regards,\nPurchasing"
ENGLISH = {
    "Worth every minute.": "positive",
    "gorgeous screen, but it died after a week": "negative",
    "The first hour is slow and dull, but the ending is wonderful.": "positive",
    "the nurse was kind and the wait was short": "positive",
    "THE APP CRASHES EVERY TIME I OPEN IT": "negative",
    "I can&#39;t recommend this hotel.": "negative",
    "It is a chair.": "neutral",
    "Which platform does the train to Leeds leave from?": "neutral",
    SIGNED.format("The lamp arrived cracked and nobody answers my calls."): "negative",
    SIGNED.format("Please send the lamp to my office."): "neutral",
}
KNOWN_FAILURES = [
    pytest.param(text, label, marks=pytest.mark.xfail(reason="Irony, and faint praise.", strict=True))
    for text, label in [
        ("Third time I've had to reset my password this week. Brilliant.", "negative"),
        ("Battery is fine, camera is fine, nothing special.", "neutral"),
    ]
]


@lru_cache(maxsize=1)
def loaded(name):
    try:
        return lightning_lm.load(name)
    except lightning_lm.UserError as error:
        if "Could not get" not in str(error):
            raise
        pytest.skip("the Hugging Face Hub cannot be reached")


@pytest.mark.parametrize(("text", "label"), [*ENGLISH.items(), *KNOWN_FAILURES])
def test_roberta_reads_many_kinds_of_text(text, label):
    assert loaded("roberta-sentiment").predict(text)[0].prediction == label


def test_roberta_reads_negation_and_refuses_german():
    model, texts = loaded("roberta-sentiment"), pd.read_csv(Path(__file__).with_name("negation.csv"))["text"]
    assert {row.prediction for row in model.predict(texts)} == {"negative"}
    error = model.predict("Das Hotel war wunderbar.")[0].error
    assert "German" in error and "multilingual-sentiment" in error


LANGUAGES = {
    "Das Hotel war wunderbar.": "positive",
    "Très bon produit": "positive",
    "Muy malo, no lo compren.": "negative",
    "Obsługa była niemiła, a zupa zimna.": "negative",
    "Το δωμάτιο ήταν πεντακάθαρο και το προσωπικό ευγενέστατο.": "positive",
    "УЖАСНЫЙ ТОВАР, НЕ ПОКУПАЙТЕ": "negative",
    "质量太差了，不要买。": "negative",
    "会議は三時に始まります。": "neutral",
    "الخدمة ممتازة والتوصيل سريع": "positive",
    "Mihin aikaan juna lähtee Tampereelle?": "neutral",
    "Hallo,\nde lamp kwam kapot aan en niemand neemt op. Ik ben na zes uur thuis.\nGroeten,\nInkoop": (
        "negative"
    ),
}
CONTRAST = pytest.param(
    "Lo schermo è bellissimo, ma si è rotto dopo una settimana.",
    "negative",
    marks=pytest.mark.xfail(reason="Praise outweighs the complaint after it.", strict=True),
)


@pytest.mark.parametrize(("text", "label"), [*LANGUAGES.items(), *ENGLISH.items(), *KNOWN_FAILURES, CONTRAST])
def test_the_multilingual_model_reads_many_languages(text, label):
    assert loaded("multilingual-sentiment").predict(text)[0].prediction == label
