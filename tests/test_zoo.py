"""The weights that ship: their cards, and what they say about inputs that they have never seen."""

import html
import random
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightning.pytorch import Trainer
from PIL import Image, ImageDraw, ImageFont
from sklearn.preprocessing import normalize

import lightning_lm
from lightning_lm.store.card import WEIGHTS
from lightning_lm.store.folder import read_folder
from lightning_lm.store.zoo import zoo_card, zoo_folder, zoo_names
from lightning_lm.tasks.classification.language import other_language

EXAMPLES = Path(__file__).parents[1] / "examples"
SCRIPTS = Path(__file__).parents[1] / "zoo_scripts"
OURS = [name for name in zoo_names() if WEIGHTS in zoo_card(name).files]
LARGE, GENERAL = "mlstm-sentiment-large", "mlstm-sentiment-general"
REVIEWS = {
    "Worth every minute.": "positive",
    "A tedious mess, badly acted.": "negative",
    "The room was lovely and the staff were wonderful.": "positive",
    "This blender broke in a week. What a waste of money.": "negative",
    "Excellent food and friendly service, highly recommended!": "positive",
}


def test_the_cards_are_complete_and_the_weights_small():
    sizes = {name: sum(path.stat().st_size for path in zoo_folder(name).iterdir()) for name in OURS}
    limits = {"xlnet-mini": 14e6, LARGE: 14e6, GENERAL: 4e6}
    limits |= {"text-detector-small": 2e6, "text-detector-base": 4e6, "scene-text-large": 12e6}
    assert len(OURS) == 16 and sum(sizes.values()) <= 86e6
    assert all(size <= limits.get(name, 8e6) for name, size in sizes.items())
    for name in OURS:
        if (card := zoo_card(name)).adapter:  # its base is a large download, pinned to a commit
            assert re.fullmatch(r"hf:\S+@[0-9a-f]{40}", card.adapter["base"]) and sizes[name] <= 4e6
            assert read_folder(zoo_folder(name)).weights
        else:
            lightning_lm.load(name)
        assert all(
            (card.description, card.license, card.data_credit, card.command, card.training_time, card.notes)
        )
        assert card.scores and all(re.search(f"[ =]{name}( |$)", entry["command"]) for entry in card.scores)


@pytest.mark.parametrize("name", [LARGE, GENERAL, "mlstm-sentiment", "xlnet-small-imdb"])
def test_reviews_of_films_and_other_things(name):
    assert [result.prediction for result in lightning_lm.load(name).predict(list(REVIEWS))] == list(
        REVIEWS.values()
    )


ENTITIES = [
    "I can&#39;t recommend this hotel.",
    "It doesn&#x27;t work well.",
    "The food wasn&amp;#39;t tasty.",
]
FOREIGN = {
    "Ужасный товар, не покупайте.": "Russian",
    "质量太差了，不要买。": "Chinese",
    "Das Hotel war wunderbar.": "German",
    "Muy malo, no lo compren.": "Spanish",
    "最悪": "",
}
SHORT = [
    "ok",
    "meh",
    "nah",
    "😀😀😀",
    "❤️",
    "love ❤️",
    "ಠ_ಠ",
    "10/10",
    "déjà vu",
    "Oh jeez I missed that :(",
    "I loved the 寿司 here",
    "a\0\x85b",
]


@pytest.mark.parametrize("name", [LARGE, GENERAL, "mlstm-sentiment", "xlnet-small-imdb"])
def test_entities_are_read_and_other_languages_are_not(name):
    model = lightning_lm.load(name)
    assert model.predict(ENTITIES) == model.predict([html.unescape(html.unescape(t)) for t in ENTITIES])
    for result, language in zip(model.predict(list(FOREIGN)), FOREIGN.values(), strict=True):
        assert result.prediction is None and f"seems to be in {language}" in result.error
    assert all(
        row.prediction for row in model.predict(SHORT) + model.predict(list(FOREIGN), any_language=True)
    )


@pytest.mark.xfail(reason="A few words in Latin letters are too few for CLD2.", strict=True)
@pytest.mark.parametrize(("text", "language"), [("Gotta go fast!", None), ("Très bon produit", "French")])
def test_the_language_of_three_words(text, language):
    assert other_language(text, ["en"]) == language


def test_every_verb_minds_entities_and_languages(cli, tmp_path):
    pytest.importorskip("onnx")
    name, rows = LARGE, tmp_path / "rows.csv"
    pd.DataFrame({"text": [*ENTITIES, *FOREIGN], "label": "negative"}).to_csv(rows, index=False)
    lightning_lm.load(name).export("onnx", tmp_path / "model.onnx")
    for checkpoint in (name, tmp_path / "model.onnx"):
        cli(
            "predict",
            f"checkpoint={checkpoint}",
            f"input={rows}",
            f"output={tmp_path / 'out.csv'}",
            "overwrite=true",
        )
        answers = pd.read_csv(tmp_path / "out.csv").fillna("")
        assert answers["prediction"].tolist() == ["negative"] * 3 + [""] * 5
        assert answers["error"].str.contains("reads only en").tolist() == [False] * 3 + [True] * 5

    scored = cli("evaluate", f"checkpoint={name}", f"data.test={rows}")
    logits = lightning_lm.load(name).logits([*ENTITIES, *FOREIGN])
    assert scored.json["loss"] == pytest.approx(
        -logits[:, [0, 2]].log_softmax(1)[:, 0].mean().item(), abs=1e-4
    )
    assert scored.json["rows"] == 8 and "5 of the 8 rows are not in the model's language" in scored.err

    explain = [
        "explain",
        f"checkpoint={name}",
        "text=Das Hotel war wunderbar.",
        f"output={tmp_path / 'a.html'}",
    ]
    assert (
        "German" in cli(*explain, expect=2).err and "German" in cli(*explain, "label=neutral", expect=2).err
    )
    cli(*explain, "any_language=true")


def test_a_model_that_is_trained_further_answers_in_its_new_language():
    texts = ["Das Hotel war wunderbar.", "Das Essen war leider kalt und teuer."]
    data = lightning_lm.TextClassificationData.from_texts(texts, ["positive", "negative"])
    module = lightning_lm.from_pretrained("mlstm-sentiment")
    assert all(result.error for result in module.predictor().predict(texts))
    Trainer(max_steps=1, logger=False, enable_checkpointing=False).fit(module, datamodule=data)
    for trained in (module, lightning_lm.MLSTMClassifier.for_data(data, "mlstm-sentiment")):
        assert all(result.prediction for result in trained.predictor().predict(texts))


def test_a_near_negation_is_read():
    results = lightning_lm.load("mlstm-sentiment").predict(["It is good.", "It is not good at all."])
    assert [result.prediction for result in results] == ["positive", "negative"]


#: Each text's label, and the models that are known to miss it.
SHORT_TEXTS = {
    "I am not happy.": ("negative", []),
    "Not bad at all.": ("positive", []),
    "Five stars.": ("positive", []),
    "Three stars.": ("neutral", []),
    "😀😀😀": ("positive", []),
    "WORST HOTEL EVER": ("negative", []),
    "The package arrived on Tuesday.": ("neutral", []),
    "gorgeous screen, but it died after a week": ("negative", []),
    "The app crashes every time I open the camera. Sent from my phone.": ("negative", []),
    "It looked great in the photos, but the seams came apart in the first wash.": ("negative", [GENERAL]),
    "It is a chair.": ("neutral", [GENERAL]),
    "I can't thank the staff enough.": ("positive", [LARGE]),
    "the nurse was kind and the wait was short": ("positive", [LARGE, GENERAL]),
    "The game is fun for ten minutes and then it's all ads.": ("negative", [LARGE, GENERAL]),
    "Oh great, another update that breaks everything.": ("negative", [LARGE, GENERAL]),
}


@pytest.mark.parametrize("text", SHORT_TEXTS)
@pytest.mark.parametrize("name", [LARGE, GENERAL])
def test_short_texts_of_any_kind(name, text, request):
    label, missed_by = SHORT_TEXTS[text]
    request.applymarker(pytest.mark.xfail(name in missed_by, reason="A known failure.", strict=True))
    assert lightning_lm.load(name).predict(text)[0].prediction == label


@pytest.mark.parametrize("name", [LARGE, GENERAL])
def test_negation_is_read(name):
    texts = pd.read_csv(Path(__file__).with_name("negation.csv"))["text"]
    assert {row.prediction for row in lightning_lm.load(name).predict(texts)} == {"negative"}


def test_capitals_and_neighbours_in_a_batch_change_no_answer():
    model = lightning_lm.load(LARGE)
    texts = [*REVIEWS, *(f"{text} " * 20 for text in REVIEWS)]  # the bag of words reads the long ones
    together = model.probabilities([text.upper() for text in texts])
    np.testing.assert_allclose(together, [model.probabilities([text])[0] for text in texts], atol=1e-5)
    assert [result.prediction for result in model.predict(texts)] == list(REVIEWS.values()) * 2


FORKED = f"""
import multiprocessing, torch, lightning_lm
torch.set_num_threads(2)
model = lightning_lm.load("{LARGE}")
def answer(text):
    return model.predict(text)[0].prediction
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(answer("It is awful."), pool.apply_async(answer, ["It is wonderful."]).get(30))
"""


def test_a_predictor_answers_after_a_fork():
    assert subprocess.check_output([sys.executable, "-c", FORKED], text=True) == "negative positive\n"


@pytest.mark.parametrize("name", [LARGE, GENERAL])
def test_the_colour_changes_within_the_word(name):
    text, values = lightning_lm.load(name).trace("The kettle is terrible")
    assert abs(values[text.index(" terrible")]) < 0.4 and values[-1] < -0.6


TOO_WEAK = pytest.mark.xfail(reason="Its unit steers weakly, as its card says.", strict=True)


@pytest.mark.parametrize(
    ("name", "held"),
    [(LARGE, 2), pytest.param(LARGE, 1, marks=TOO_WEAK), (GENERAL, 1), ("mlstm-sentiment", 1)],
)
def test_the_unit_follows_the_sentiment_and_steers(name, held):
    model, judge = lightning_lm.load(name), lightning_lm.load("xlnet-small-imdb")
    text, values = model.trace("A wonderful, funny start. Then it turns dull, stupid and simply awful.")
    assert values[text.index(".")] > 0.4 and values[-1] < -0.4
    shares = []
    for value in (held, -held):
        texts = [
            model.generate("This film", length=250, temperature=0.7, seed=n, value=value) for n in range(8)
        ]
        shares.append(np.mean([result.probabilities["positive"] for result in judge.predict(texts)]))
    assert shares[0] > 0.7 and shares[1] < 0.3


def test_sentence_vectors_follow_meaning_across_wordings(tmp_path, capsys):
    pairs = [
        ("A doctor examined the child.", "The physician checked on a kid."),
        ("How much does this car cost?", "What is the price of that vehicle?"),
        ("It rained all night.", "The weather was wet and stormy."),
        ("We cooked pasta for dinner.", "Supper was spaghetti."),
    ]
    first, second = (
        normalize(lightning_lm.load("xlnet-mini").embed(side)) for side in zip(*pairs, strict=True)
    )
    assert (first @ second.T).argmax(1).tolist() == [0, 1, 2, 3]

    rows = [f"{a}\t{b}\t{5 * (n == m)}\n" for n, (a, _) in enumerate(pairs) for m, (_, b) in enumerate(pairs)]
    (tmp_path / "dev.tsv").write_text("sentence1\tsentence2\tscore\n" + "".join(rows))
    runpy.run_path(str(EXAMPLES / "sentence_similarity.py"))["main"]("xlnet-mini", tmp_path / "dev.tsv")
    assert "xlnet-mini: Spearman 0.75" in capsys.readouterr().out  # the best that such ties allow


def test_the_language_model_knows_english(cli, tmp_path):
    (path := tmp_path / "review.txt").write_text(
        "I saw this movie last night and thought the acting was very good."
    )
    assert cli("evaluate", "checkpoint=mlstm-reviews", f"data.test={path}").json["bits_per_byte"] < 1.6


@pytest.mark.parametrize(("word", "angle"), [("Harbour", 0), ("EXIT", 10), ("Gate 12", -6)])
def test_words_are_read(word, angle):
    image = Image.new("RGB", (27 * len(word) + 20, 60), "navy")
    ImageDraw.Draw(image).text((image.width / 2, 30), word, "yellow", ImageFont.load_default(48), "mm")
    image = image.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor="navy")
    assert lightning_lm.load("scene-text-small").predict([image])[0].prediction == word


def test_words_senses_and_topics():
    vectors, senses, topics = map(lightning_lm.load, ("word2vec-wiki", "multisense-wiki", "lda-wiki"))
    assert "cello" in vectors.neighbours("violin")
    assert list(vectors.analogy("man", "king", "woman", top=1)) == ["queen"]
    for one, other in (
        ("the [bank] raised interest rates on loans", "a village on the left [bank] of the river"),
        ("an [apple] pie with sugar and fruit", "the [Apple] computer ran new software"),
        ("a punk [rock] band released an album", "layers of volcanic [rock] and sediment"),
    ):
        assert len({result.prediction for result in senses.predict([one, other])}) == 2
    assert "music" in topics.predict("The orchestra played a symphony by Mozart.")[0].topic_words


def test_the_tour(tmp_path, capsys):
    runpy.run_path(str(EXAMPLES / "zoo_tour.py"))["main"](tmp_path)
    assert "'Corner Bakery'" in capsys.readouterr().out and (tmp_path / "heatmap.html").exists()


def test_a_bag_of_words_is_fitted_beside_a_student(classifier, reviews, tmp_path):
    rows = pd.read_csv(reviews)
    unseen = pd.DataFrame({"text": ["zorblat", "quuxly"] * 20, "label": ["neg", "pos"] * 20})
    tables = {"student": rows.assign(label=""), "reviews": unseen, "val": pd.concat([rows, unseen])}
    for name, table in tables.items():
        table.to_json(tmp_path / f"{name}.jsonl", orient="records", lines=True)
    main = runpy.run_path(str(SCRIPTS / "fit_word_bag.py"))["main"]
    main(classifier.folder, classifier.folder, str(tmp_path), str(tmp_path / "model"), word_rows="997")
    results = lightning_lm.load(tmp_path / "model").predict(
        ["zorblat", "quuxly", "It is awful", "It is good"]
    )
    assert [result.prediction for result in results] == ["neg", "pos", "neg", "pos"]


def test_rules_label_ratings_by_their_number_and_share_no_template_with_the_checks():
    rules, rng = runpy.run_path(str(SCRIPTS / "sentiment_rules.py")), random.Random(0)
    for text, label in (rules["with_rating"](rng) for _ in range(500)):
        assert not re.fullmatch(r"\w+ stars?\W*", text)
        if points := re.search(r"(\d+)/10", text):
            assert label == ("negative", "neutral", "positive")[(int(points[1]) > 4) + (int(points[1]) > 6)]
    assert all(re.search("[a-z]", rules["with_emoji"](["a table"], rng)[0]) for _ in range(500))
