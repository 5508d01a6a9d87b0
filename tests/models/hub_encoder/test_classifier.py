"""`TextClassifier` on very small encoders that transformers itself saved."""

import json
import shutil

import pytest
import safetensors.torch
import torch
import transformers

import lightning_lm
from lightning_lm.errors import UserError
from lightning_lm.tasks.classification.transformer_runner import embed_with_layers

pytestmark = pytest.mark.usefixtures("blank_figures")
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


def test_texts_are_batched_by_their_tokens_and_come_back_in_order(tmp_path):
    saved(tmp_path, initializer_range=0.5)
    model, masks = lightning_lm.load(tmp_path), []
    model.network.register_forward_pre_hook(lambda _, inputs: masks.append(inputs[0]["mask"]))
    texts = ["superb", "a a a", "unheardof", "film was awful"]  # of 1, 3, 1 and 3 words
    found = torch.tensor([list(row.probabilities.values()) for row in model.predict(texts, batch_size=2)])
    assert [(mask.shape[1], bool(mask.all())) for mask in masks] == [(5, True), (3, True)]
    torch.testing.assert_close(found, their_probabilities(tmp_path, texts))


def test_lower_capitals_changes_only_a_text_that_is_mostly_capitals(tmp_path):
    saved(folder := tmp_path / "cased", initializer_range=0.5)
    vocabulary = {word: number for number, word in enumerate(WORDS)}
    transformers.BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(folder)
    texts = ["THE FILM was SUPERB", "the film was AWFUL"]
    wanted = their_probabilities(folder, ["the film was superb", texts[1]])
    assert not torch.allclose(probabilities(lightning_lm.load(folder), texts), wanted)

    model = lightning_lm.load(folder, lower_capitals=True)
    assert model.encode([("the FILM was", "AWFUL")])["ids"].tolist() == [[2, 5, 1, 7, 3, 8, 3]]
    model.export("onnx", tmp_path / "model.onnx")
    model.export("huggingface", tmp_path / "exported")
    for each in (model, *map(lightning_lm.load, (tmp_path / "model.onnx", tmp_path / "exported"))):
        torch.testing.assert_close(probabilities(each, texts), wanted, atol=1e-4, rtol=0)
    theirs = their_probabilities(tmp_path / "exported", [texts[0].upper(), texts[1]])
    torch.testing.assert_close(theirs, wanted, atol=1e-4, rtol=0)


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


@pytest.mark.parametrize("family", ["Roberta", "XLMRoberta"])
def test_new_labels_replace_the_output_layer_alone_and_rates_decay(tmp_path, family):
    peer = saved(tmp_path, family, num_labels=3)
    module = lightning_lm.TextClassifier.from_pretrained(
        tmp_path, labels=["a", "b"], task=None, layer_decay=0.5
    )
    model = module.network.model
    assert model.classifier.out_proj.out_features == 2
    assert torch.equal(model.classifier.dense.weight, peer.classifier.dense.weight)
    scales = {id(p): group["lr_scale"] for group in module.parameter_groups() for p in group["params"]}
    parts = [model.roberta.embeddings, *model.roberta.encoder.layer, model.classifier]
    assert [{scales[id(p)] for p in part.parameters()} for part in parts] == [{0.25}, {0.5}, {1}, {1}]


@pytest.mark.parametrize("rate", [None, 0])
def test_attention_without_dropout_keeps_no_table_of_all_pairs_of_tokens(tmp_path, rate):
    saved(tmp_path, "Roberta")
    module, shapes = lightning_lm.TextClassifier.from_pretrained(tmp_path, attention_dropout=rate), []
    with torch.autograd.graph.saved_tensors_hooks(lambda kept: shapes.append(kept.shape), lambda _: None):
        module(module.encode(["film " * 5]))
    assert ((1, 2, 7, 7) in shapes) == (rate is None)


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


def without(folder, tensor):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    del weights[tensor]
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})


def test_a_tensor_that_is_missing_outside_the_head_is_an_error(tmp_path):
    saved(tmp_path, kind="ForMaskedLM")  # it has neither a pooler nor a classifier
    lightning_lm.TextClassifier.from_pretrained(tmp_path)
    without(tmp_path, "bert.encoder.layer.1.output.dense.weight")
    with pytest.raises(UserError, match=r"lacks 1 tensors .* bert\.encoder\.layer\.1\.output\.dense\.weight"):
        lightning_lm.load(tmp_path)


@pytest.mark.parametrize("wrap", ["get_peft_model", "inject_adapter_in_model"])
def test_a_network_that_was_saved_inside_peft_does_not_come_back_untrained(tmp_path, wrap):
    import peft

    saved(tmp_path / "encoder")
    module = lightning_lm.TextClassifier.from_pretrained(tmp_path / "encoder")
    config = peft.LoraConfig(r=2, target_modules=["query"])
    module.network = getattr(peft, wrap)(model=module.network, peft_config=config)
    module.save_pretrained(tmp_path / "wrapped")
    with pytest.raises(UserError, match="Merge a peft adapter"):
        lightning_lm.TextClassifier.from_pretrained(tmp_path / "wrapped")


def test_an_export_that_would_lose_a_subclasss_head_is_refused(tmp_path):
    class Flipped(lightning_lm.TextClassifier):
        def forward(self, inputs):
            return -super().forward(inputs)

    saved(tmp_path / "encoder", initializer_range=0.5)
    with pytest.raises(UserError, match="Flipped has its own forward"):
        Flipped.from_pretrained(tmp_path / "encoder").predictor().export("huggingface", tmp_path / "export")
    assert not (tmp_path / "export").exists()


@pytest.mark.parametrize(("word", "wanted"), [("Film", "Film"), ("films", "film")])
def test_a_bare_vocabulary_shows_whether_bert_is_cased(tmp_path, word, wanted):
    saved(tmp_path)
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (tmp_path / name).unlink()
    words = [*WORDS[:-1], word]
    (tmp_path / "vocab.txt").write_text("\n".join(words))
    assert lightning_lm.load(tmp_path).encode(["Film"])["ids"][0, 1] == words.index(wanted)


def test_t5_embeds_with_its_encoder_and_is_refused_without_its_decoder(tmp_path):
    saved(tmp_path)
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2}
    config = transformers.T5Config(vocab_size=len(WORDS), eos_token_id=3, decoder_start_token_id=0, **sizes)
    (peer := transformers.T5Model(config).eval()).save_pretrained(tmp_path)
    model = lightning_lm.load(tmp_path)
    wanted = peer.encoder(model.encode(TEXTS[:1])["ids"]).last_hidden_state[:, 0]
    torch.testing.assert_close(embed_with_layers(model, TEXTS)["embedding"][:1], wanted)
    transformers.T5EncoderModel(config).save_pretrained(tmp_path)
    with pytest.raises(UserError, match=r"lacks .* transformer\.decoder"):
        lightning_lm.load(tmp_path)


MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")


def sentence_encoder(tmp_path, modes, later=(), include_prompt=True, **options):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    saved(tmp_path / "bert", kind="Model", initializer_range=0.5)
    parts = [modules.Transformer(str(tmp_path / "bert"), max_seq_length=12)]
    parts += [modules.Pooling(16, modes, include_prompt), *(getattr(modules, k)(*v) for k, *v in later)]
    peer = SentenceTransformer(modules=parts, device="cpu", **options)
    peer.save(str(tmp_path / "encoder"), create_model_card=False)
    return peer


PROMPTED = {"prompts": {"query": "the film "}, "default_prompt_name": "query"}
DENSE = [("Dense", 16, 12), ("Dense", 12, 8, False, None), ("Normalize",)]


@pytest.mark.parametrize(
    ("modes", "later", "options"), [(MODES, [], {}), ("mean", DENSE, {**PROMPTED, "truncate_dim": 5})]
)
def test_a_sentence_encoder_embeds_as_in_its_library(tmp_path, modes, later, options):
    texts = [*TEXTS, "the film was awful " * 9]
    wanted = sentence_encoder(tmp_path, modes, later, **options).encode(texts, convert_to_tensor=True)
    lightning_lm.TextClassifier.from_pretrained(tmp_path / "encoder").save_pretrained(tmp_path / "stored")
    for name in ("encoder", "stored"):
        torch.testing.assert_close(torch.from_numpy(lightning_lm.load(tmp_path / name).embed(texts)), wanted)


def test_the_pooling_flags_and_lower_casing_of_older_sentence_encoders(tmp_path):
    from sentence_transformers import SentenceTransformer

    sentence_encoder(tmp_path, "cls")
    folder = tmp_path / "encoder"
    flags = {"word_embedding_dimension": 16, "pooling_mode_max_tokens": True, "pooling_mode_cls_token": True}
    (folder / "1_Pooling/config.json").write_text(json.dumps(flags))
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 9, "do_lower_case": true}')
    transformers.BertTokenizer({w: n for n, w in enumerate(WORDS)}, do_lower_case=False).save_pretrained(
        folder
    )
    texts = [*TEXTS, "AWFUL film " * 9]
    wanted = SentenceTransformer(str(folder), device="cpu").encode(texts, convert_to_tensor=True)
    torch.testing.assert_close(torch.from_numpy(lightning_lm.load(folder).embed(texts)), wanted)
    shutil.rmtree(folder / "1_Pooling")
    with pytest.raises(UserError, match=r"1_Pooling/config\.json is missing"):
        lightning_lm.load(folder)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"later": [("LayerNorm", 16)]}, "LayerNorm"), ({"include_prompt": False, **PROMPTED}, "its prompt")],
)
def test_a_sentence_encoder_that_cannot_be_equalled_is_refused(tmp_path, options, cause):
    sentence_encoder(tmp_path, "mean", **options)
    with pytest.raises(UserError, match=cause):
        lightning_lm.load(tmp_path / "encoder")
