"""Folders that transformers wrote, and folders that it must read."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
import transformers

import lightning_lm
from lightning_lm.errors import UserError
from lightning_lm.store.loader import open_model
from lightning_lm.store.zoo import zoo_card

TEXTS = ["the film was superb", "awful", "a story about people"]


def saved(folder, vocabulary, kind="ForSequenceClassification", shard="1GB", **settings):
    torch.manual_seed(0)
    sizes = {"vocab_size": 96, "d_model": 16, "n_head": 2, "n_layer": 2, "d_inner": 24}
    config = transformers.XLNetConfig(**sizes, initializer_range=0.5, **settings)
    model = getattr(transformers, f"XLNet{kind}")(config).eval()
    model.save_pretrained(folder, max_shard_size=shard)
    (folder / "spiece.model").write_bytes(vocabulary)
    return model


def their_logits(folder, *texts, **options):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).eval()
    batch = transformers.AutoTokenizer.from_pretrained(folder)(
        *texts, padding=True, return_tensors="pt", **options
    )
    return model(**batch).logits.detach()


def probabilities(model, texts):
    return torch.tensor([list(result.probabilities.values()) for result in model.predict(texts)])


@pytest.mark.parametrize("form", ["safetensors", "shards", "bin"])
def test_a_fine_tuned_classifier_predicts_as_in_transformers(tmp_path, vocabulary, form):
    names = {0: "bad", 1: "fair", 2: "good"}
    peer = saved(tmp_path, vocabulary, shard="9KB" if form == "shards" else "1GB", id2label=names)
    if form == "bin":
        (tmp_path / "model.safetensors").unlink()
        torch.save(peer.state_dict(), tmp_path / "pytorch_model.bin")
    model = lightning_lm.load(tmp_path)
    assert list(model.predict("x")[0].probabilities) == ["bad", "fair", "good"]
    for ours, theirs in (
        (TEXTS, [TEXTS]),
        (list(zip(TEXTS, TEXTS[::-1], strict=True)), [TEXTS, TEXTS[::-1]]),
    ):
        expected = their_logits(tmp_path, *theirs, return_token_type_ids=True).softmax(1)
        torch.testing.assert_close(probabilities(model, ours), expected)


@pytest.mark.parametrize("kind", ["LMHeadModel", "Model", "ForMultipleChoice"])
def test_pretrained_weights_give_features_and_ask_to_be_trained(tmp_path, vocabulary, kind):
    peer, model = saved(tmp_path, vocabulary, kind), lightning_lm.load(tmp_path)
    batch = model.encode(TEXTS[:1])
    expected = peer.base_model(batch["ids"], token_type_ids=batch["segments"]).last_hidden_state[:, -1]
    torch.testing.assert_close(torch.from_numpy(model.embed(TEXTS[:1])), expected.detach())
    with pytest.raises(UserError, match="init_from"):
        model.predict(TEXTS)


@pytest.mark.parametrize("task", [{"labels": ["no", "yes"]}, {"task": "regression"}, {"task": "multilabel"}])
def test_an_export_runs_in_transformers_and_comes_back_whole(tmp_path, tiny, cli, task):
    torch.manual_seed(0)
    options = {"lowercase": True, "activation": "gelu_tanh", "max_length": 8, "truncation": "tail"}
    module = lightning_lm.XLNetClassifier(**tiny, **task, **options).eval()
    for parameter in module.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    module.save_pretrained(tmp_path / "ours")
    cli("export", f"checkpoint={tmp_path / 'ours'}", "format=huggingface", f"output={tmp_path / 'theirs'}")
    texts = ["The FILM was a story about people and was superb", "awful"]
    expected = module(module.encode(texts)).detach()
    torch.testing.assert_close(their_logits(tmp_path / "theirs", texts, truncation=True), expected)
    assert lightning_lm.load(tmp_path / "theirs").predict(texts) == module.predictor().predict(texts)


def test_an_export_leaves_another_model_alone(tmp_path, start):
    (tmp_path / "tokenizer.json").write_text("{}")
    with pytest.raises(UserError, match=r"holds tokenizer\.json"):
        lightning_lm.load(start).export("huggingface", tmp_path)


def test_the_tokenizer_can_be_kept_elsewhere(tmp_path, start, cli):
    folder = shutil.copytree(start, tmp_path / "weights")
    pieces = (folder / "spiece.model").rename(tmp_path / "a,b.model")
    assert "model.tokenizer=" in cli("predict", f"checkpoint={folder}", "text=awful", expect=2).err
    cli("convert", f"input={folder}", f"tokenizer={pieces}", f"output={tmp_path / 'whole'}")
    expected = cli("predict", f"checkpoint={start}", "text=awful").json
    assert cli("predict", f"checkpoint={tmp_path / 'whole'}", "text=awful").json == expected
    assert cli("predict", f"checkpoint={folder}", f"model.tokenizer={pieces}", "text=awful").json == expected


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"attn_type": "uni"}, "attn_type"),
        ({"summary_type": "mean"}, "summary_type"),
        ({"n_layer": 3}, "lacks"),
    ],
)
def test_what_would_compute_otherwise_is_refused(tmp_path, start, change, message):
    config = shutil.copytree(start, tmp_path / "copy") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(UserError, match=message):
        lightning_lm.load(config.parent)


@pytest.mark.parametrize("name", ["xlnet-base-cased", "xlnet-large-cased"])
def test_zoo_cards_lead_to_the_hub(tmp_path, vocabulary, monkeypatch, name):
    saved(tmp_path, vocabulary, "LMHeadModel")
    monkeypatch.setattr("lightning_lm.store.loader.fetch_from_hub", {f"xlnet/{name}": str(tmp_path)}.get)
    card = open_model(name).card
    assert (card.arguments["tokenizer"], card.data_credit) == (vocabulary, zoo_card(name).data_credit)


def test_loading_imports_neither_lightning_nor_transformers(start):
    script = (
        "import sys, lightning_lm; lightning_lm.load(sys.argv[1]).predict('fine');"
        "print(*{'lightning', 'transformers', 'tokenizers'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, start], text=True).strip() == ""
