"""`TextClassifier` on very small encoders that transformers itself saved."""

import json
import shutil

import pytest
import torch
import transformers

import lightning_lm
from lightning_lm.errors import UserError

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "film", "was", "awful", "superb"]
TEXTS = ["the film was superb", "awful", "The film"]


def saved(folder, family="Bert", kind="ForSequenceClassification", **settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=len(WORDS), max_position_embeddings=300, pad_token_id=0, **sizes, **settings
    )
    model = getattr(transformers, family + kind)(config).eval()
    model.save_pretrained(folder)
    transformers.BertTokenizer({word: number for number, word in enumerate(WORDS)}).save_pretrained(folder)
    return model


def their_probabilities(folder, *texts):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder).eval()
    batch = transformers.AutoTokenizer.from_pretrained(folder)(*texts, padding=True, return_tensors="pt")
    return model(**batch).logits.softmax(1).detach()


def probabilities(model, texts):
    return torch.tensor([list(result.probabilities.values()) for result in model.predict(texts)])


@pytest.mark.parametrize(("family", "limit"), [("Bert", 300), ("Roberta", 299)])
def test_a_classifier_predicts_as_in_transformers(tmp_path, family, limit):
    saved(tmp_path, family, initializer_range=0.5, num_labels=3)
    model = lightning_lm.load(tmp_path)
    torch.testing.assert_close(probabilities(model, TEXTS), their_probabilities(tmp_path, TEXTS))
    pairs = list(zip(TEXTS, TEXTS[::-1], strict=True))
    torch.testing.assert_close(probabilities(model, pairs), their_probabilities(tmp_path, TEXTS, TEXTS[::-1]))
    assert model.encode(["film " * 999])["ids"].shape == (1, limit)
    assert model.embed(["film " * 999, ""]).shape == (2, 16)
    assert model.encode(["the [SEP] film"])["ids"][0].tolist().count(WORDS.index("[SEP]")) == 1
    with pytest.raises(UserError, match=f"max_length={limit}"):
        lightning_lm.load(tmp_path, max_length=limit + 1)


def test_the_recipe_learns_and_its_model_stands_alone(tmp_path, cli):
    saved(encoder := tmp_path / "encoder", kind="ForMaskedLM")
    assert "pretrained only" in cli("predict", f"checkpoint={encoder}", "text=x", expect=2).err
    rows = [f"{'the film ' * (n % 5)}{WORDS[8 + n % 2]},{('neg', 'pos')[n % 2]}\n" for n in range(100)]
    (tmp_path / "rows.csv").write_text("text,label\n" + "".join(rows))
    where = [f"init_from={encoder}", f"data.train={tmp_path / 'rows.csv'}", f"output_dir={tmp_path / 'run'}"]
    settings = ["optimizer.lr=1e-2", "trainer.max_epochs=12", "model.activation_checkpointing=true"]
    assert cli("train", "recipe=text_classifier", *where, *settings, "hardware=cpu").json["val_accuracy"] == 1
    shutil.rmtree(encoder)
    cli("train", f"resume={tmp_path / 'run'}", "trainer.max_epochs=13")
    model = lightning_lm.load(tmp_path / "run" / "model")
    assert [result.prediction for result in model.predict(TEXTS[:2])] == ["pos", "neg"]
    model.export("huggingface", tmp_path / "export")
    torch.testing.assert_close(probabilities(model, TEXTS), their_probabilities(tmp_path / "export", TEXTS))
    exported = lightning_lm.load(tmp_path / "export")  # its output layer has taken in the temperature
    torch.testing.assert_close(exported.logits(TEXTS), model.logits(TEXTS), atol=1e-5, rtol=0)


def test_new_labels_replace_the_output_layer_alone_and_rates_decay(tmp_path):
    peer = saved(tmp_path, "Roberta", num_labels=3)
    module = lightning_lm.TextClassifier.from_pretrained(
        tmp_path, labels=["a", "b"], task=None, layer_decay=0.5
    )
    model = module.network.model
    assert model.classifier.out_proj.out_features == 2
    assert torch.equal(model.classifier.dense.weight, peer.classifier.dense.weight)
    scales = {id(p): group["lr_scale"] for group in module.parameter_groups() for p in group["params"]}
    parts = [model.roberta.embeddings, *model.roberta.encoder.layer, model.classifier]
    assert [{scales[id(p)] for p in part.parameters()} for part in parts] == [{0.25}, {0.5}, {1}, {1}]


def test_a_taggers_head_is_not_taken_for_a_classifiers(tmp_path):
    saved(tmp_path, "Electra", "ForTokenClassification")
    with pytest.raises(UserError, match="pretrained only"):
        lightning_lm.load(tmp_path).predict("the film")


def test_code_that_a_folder_names_never_runs(tmp_path):
    saved(folder := tmp_path / "encoder")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = json.loads((folder / "config.json").read_text())
    config |= {"auto_map": {"AutoConfig": "own.A", "AutoModelForSequenceClassification": "own.B"}}
    (folder / "config.json").write_text(json.dumps(config | {"attn_implementation": "own"}))
    lightning_lm.TextClassifier.from_pretrained(folder).save_pretrained(tmp_path / "ours")
    assert "own" not in json.dumps(json.loads((tmp_path / "ours" / "encoder.json").read_text()))
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own"}))
    with pytest.raises(UserError, match="never run"):
        lightning_lm.load(folder)
    assert not (tmp_path / "ran").exists()


def test_a_folder_without_its_vocabulary_is_refused(tmp_path):
    saved(tmp_path)
    (tmp_path / "tokenizer.json").unlink()
    with pytest.raises(UserError, match="no usable vocabulary"):
        lightning_lm.load(tmp_path)


def test_an_encoder_at_a_url(tmp_path):
    import fsspec

    saved(tmp_path)
    fsspec.filesystem("memory").put(str(tmp_path), "/hub-encoder", recursive=True)
    assert lightning_lm.load("memory://hub-encoder").predict(TEXTS) == lightning_lm.load(tmp_path).predict(
        TEXTS
    )


POOLED = {
    "cls_token": lambda states: states[0],
    "max_tokens": lambda states: states.max(0).values,
    "mean_tokens": lambda states: states.mean(0),
    "mean_sqrt_len_tokens": lambda states: states.sum(0) / len(states) ** 0.5,
    "weightedmean_tokens": lambda states: (w := torch.arange(1.0, len(states) + 1)) @ states / w.sum(),
    "lasttoken": lambda states: states[-1],
}


@pytest.mark.parametrize(("modes", "normalize"), [(["mean_tokens"], True), (list(POOLED), False)])
def test_a_sentence_encoder_embeds_with_its_own_pooling(tmp_path, modes, normalize):
    peer = saved(folder := tmp_path / "encoder", kind="Model", initializer_range=0.5)
    kinds = ["Transformer", "Pooling", "Normalize"][: 2 + normalize]
    modules = [{"path": f"1_{kind}", "type": f"sentence_transformers.models.{kind}"} for kind in kinds]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    flags = {f"pooling_mode_{mode}": mode in modes for mode in POOLED}
    (folder / "1_Pooling/config.json").write_text(json.dumps(flags))

    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    unpadded = [peer(**tokenizer(text, return_tensors="pt")).last_hidden_state[0] for text in TEXTS]
    expected = torch.stack([torch.cat([POOLED[mode](states) for mode in modes]) for states in unpadded])
    if normalize:
        expected = expected / expected.norm(dim=1, keepdim=True)
    lightning_lm.TextClassifier.from_pretrained(folder).save_pretrained(tmp_path / "stored")
    for checkpoint in (folder, tmp_path / "stored"):
        torch.testing.assert_close(torch.from_numpy(lightning_lm.load(checkpoint).embed(TEXTS)), expected)
