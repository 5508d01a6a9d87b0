"""The recipes and the verbs, on very small models."""

import html
import math
import re

import pytest
import torch
from lightning.pytorch import Trainer

import lightning_lm
from lightning_lm.cli.composition import compose
from lightning_lm.errors import UserError
from lightning_lm.store.loader import open_model

pytestmark = pytest.mark.usefixtures("blank_figures")
SMALL = ["model.hidden_size=16", "optimizer.lr=5e-3", "model.token_dropout=0", "hardware=cpu"]


@pytest.fixture(scope="module")
def run(opinions, tmp_path_factory):
    where = [f"data.train={opinions / 'singles.csv'}", f"output_dir={tmp_path_factory.mktemp('run')}"]
    return lightning_lm.train("xlnet_small", [*SMALL, *where, "trainer.max_epochs=12"])


@pytest.fixture(scope="module")
def pair_run(opinions, start, tmp_path_factory):
    where = [f"data.train={opinions / 'pairs.csv'}", f"output_dir={tmp_path_factory.mktemp('pairs')}"]
    quick = ["trainer.max_steps=90", "global_batch_size=8", "optimizer.lr=1e-2", "hardware=cpu"]
    return lightning_lm.train("xlnet_stsb", [f"init_from={start}", *where, *quick])


def effects(page):
    found = re.findall(r'title="([+-][\d.]+)">([^<\s]+)<', page.read_text())
    return {word: float(value) for value, word in found}


def test_the_small_recipe_learns_a_vocabulary_and_the_task(run):
    assert run.metrics["val_accuracy"] == 1
    results = lightning_lm.load(run).predict(["The film was SUPERB", "an awful story"])
    assert [result.prediction for result in results] == ["pos", "neg"]


def test_the_whole_small_model_fits_8_mb_in_half_precision(vocabulary):
    arguments = compose("train", ["recipe=xlnet_small"]).config["model"]
    arguments = {k: v for k, v in arguments.items() if k not in ("_target_", "tokenizer")}
    module = lightning_lm.XLNetClassifier(vocabulary, **arguments)
    assert 2 * sum(parameter.numel() for parameter in module.parameters()) < 7.4e6  # the rest is vocabulary


def test_explain_shows_what_each_word_adds_to_the_log_odds(run, cli, tmp_path):
    model, words = lightning_lm.load(run), ["superb", "<b>", "awful", "story"]
    cli("explain", f"checkpoint={run.folder}", f"text={' '.join(words)}", f"output={tmp_path / 'page.html'}")

    def log_odds(left_out):
        (result,) = model.predict(" ".join(word for word in words if word != left_out))
        return math.log(result.probabilities["pos"] / result.probabilities["neg"])

    expected = {html.escape(word): log_odds(None) - log_odds(word) for word in words}
    assert effects(tmp_path / "page.html") == pytest.approx(expected, abs=1e-3)
    assert expected["superb"] - expected["awful"] > 1


def test_explain_marks_what_was_not_read(run, tmp_path):
    model = lightning_lm.load(run, max_length=8, truncation="tail")
    model.explain(tmp_path / "page.html", text="people story the film was superb the film", spans=3)
    assert "2 words were not read" in (tmp_path / "page.html").read_text()
    assert effects(tmp_path / "page.html")["people"] == 0


def test_truncation_is_reported(run, opinions, cli):
    path, short = opinions / "singles.csv", [f"checkpoint={run.folder}", "model.max_length=10"]
    tokenizer = lightning_lm.load(run).encoder.tokenizer
    predicted = cli("predict", *short, f"input={path}")
    over = sum(len(tokenizer.ids(row["text"])) > 8 for row in predicted.rows)
    assert 0 < over < 160
    assert f"{over} of 160 texts are over max_length=10" in predicted.err
    assert cli("evaluate", *short, f"data.test={path}").json["truncated_share"] == pytest.approx(over / 160)


def test_pairs_through_every_verb(pair_run, run, opinions, cli, tmp_path):
    checkpoint = f"checkpoint={pair_run.folder}"
    assert cli("evaluate", checkpoint, f"data.test={opinions / 'pairs.csv'}").json["pearson"] > 0.9
    first = cli("predict", checkpoint, f"input={opinions / 'pairs.csv'}").rows[0]
    pair = [f"text={first['sentence1']}", f"pair={first['sentence2']}"]
    assert cli("predict", checkpoint, *pair).json["prediction"] == pytest.approx(
        first["prediction"], abs=1e-5
    )
    cli("explain", checkpoint, *pair, f"output={tmp_path / 'page.html'}")
    assert effects(tmp_path / "page.html").keys() == {
        *first["sentence1"].split(),
        *first["sentence2"].split(),
    }
    assert "reads pairs" in cli("predict", checkpoint, pair[0], expect=2).err
    assert "one text a row" in cli("predict", f"checkpoint={run.folder}", *pair, expect=2).err


def test_a_data_set_folder_never_validates_on_its_test_part(start, cli, tmp_path):
    for part, count in (("train", 20), ("test", 3)):
        for label in ("neg", "pos"):
            (folder := tmp_path / "aclImdb" / part / label).mkdir(parents=True)
            for number in range(count):
                text = "the film<br />" * (300 if number == 0 else 2)
                (folder / f"{number}_5.txt").write_text(f"{text} {label} {number}")
    where = [f"init_from={start}", f"data.train={tmp_path / 'aclImdb'}", f"output_dir={tmp_path / 'run'}"]
    outcome = cli("train", "recipe=xlnet_imdb", *where, "trainer.max_steps=1", "hardware=cpu")
    metrics = outcome.json
    assert (metrics["val_rows"], metrics["test_rows"], metrics["accumulation"]) == (4, 6, 4)
    assert metrics["test_truncated_share"] == pytest.approx(1 / 3)
    assert "of the training rows are over max_length=512" in outcome.err


def test_layer_decay_scales_the_steps_themselves(tiny, opinions):
    torch.manual_seed(0)
    data = lightning_lm.TextClassificationData(opinions / "singles.csv")
    optimizer = {"lr": 1e-2, "eps": 1e-16}
    module = lightning_lm.XLNetClassifier.for_data(data, **tiny, layer_decay=0.5, optimizer=optimizer)
    before = {name: tensor.clone() for name, tensor in module.network.state_dict().items()}
    Trainer(max_steps=1, accelerator="cpu", barebones=True).fit(module, datamodule=data)
    scales = {"embedding": 0.25, "layers.0.expand": 0.5, "layers.1.expand": 1, "output": 1}
    for name, scale in scales.items():  # Adam's first step is the rate
        moved = module.network.get_parameter(f"{name}.weight") - before[f"{name}.weight"]
        assert moved.abs().max().item() == pytest.approx(1e-2 * scale, rel=1e-3)
    assert all(parameter.grad is not None for parameter in module.parameters())  # which DDP insists on
    decayed = {
        id(p) for group in module.parameter_groups() if "weight_decay" not in group for p in group["params"]
    }
    assert not any(
        id(p) in decayed for name, p in module.named_parameters() if "bias" in name or "norm" in name
    )


def test_accumulation_and_checkpointing_change_no_result(start, opinions, tmp_path):
    common = [f"init_from={start}", f"data.train={opinions / 'singles.csv'}", "trainer.max_steps=2"]
    common += [
        "model.dropout=0",
        "model.attention_dropout=0",
        "optimizer=sgd",
        "optimizer.lr=0.5",
        "hardware=cpu",
    ]
    weights = [
        open_model(
            lightning_lm.train("xlnet_imdb", [*common, *own, f"output_dir={tmp_path / own[0][-1]}"])
        ).weights
        for own in (["data.batch_size=32", "model.activation_checkpointing=false"], ["data.batch_size=8"])
    ]
    torch.testing.assert_close(*weights)


def test_running_out_of_memory_names_the_remedies(opinions, cli, tmp_path, monkeypatch):
    monkeypatch.setattr(lightning_lm.XLNetClassifier, "forward", lambda *_: torch.empty(2**58))
    where = [f"data.train={opinions / 'singles.csv'}", f"output_dir={tmp_path}"]
    message = cli("train", "recipe=xlnet_small", *SMALL, *where, expect=2).err.splitlines()[-1]
    for key in (
        "data.batch_size",
        "global_batch_size=16",
        "model.activation_checkpointing=true",
        "max_length",
    ):
        assert key in message


def test_a_tokenizer_that_does_not_fit_is_refused(tiny):
    with pytest.raises(UserError, match="vocab_size is 20"):
        lightning_lm.XLNetClassifier(**{**tiny, "vocab_size": 20})
    with pytest.raises(UserError, match="does not exist"):
        lightning_lm.XLNetClassifier("absent.model")
