"""What a card says of where its model came from."""

import shutil

import pytest
from huggingface_hub import ModelCard
from lightning.pytorch import Trainer

import lightning_lm
from lightning_lm.store.card import Card
from lightning_lm.store.loader import open_model

pytestmark = pytest.mark.usefixtures("blank_figures")
TINY = {"trainer.max_steps": 1, "data.batch_size": 2, "data.seq_length": 8, "data.split": [1]}


def test_a_base_and_its_licence_are_named_and_not_claimed(reviews, tmp_path):
    first = lightning_lm.MLSTMLanguageModel(4)
    first.save_pretrained(tmp_path / "first")
    with open(tmp_path / "first/card.yaml", "a") as card:
        card.write("license: CC BY-NC 4.0\ndata_credit: By others.\n")
    base = {"name": "first", "license": "CC BY-NC 4.0", "data_credit": "By others."}
    settings = {"init_from": tmp_path / "first", "data.train": reviews, "output_dir": tmp_path / "second"}
    run = lightning_lm.train("mlstm_lm", TINY | settings)
    lightning_lm.train(overrides={"resume": run, "trainer.max_steps": 2})
    card, page = open_model(run).card, ModelCard.load(run.path("model", "README.md"))
    assert (card.license, card.data_credit, card.base) == (None, None, base)
    assert page.data.license is None and "first. Its licence: CC BY-NC 4.0. By others." in page.text

    third = lightning_lm.from_pretrained(run.model)
    trainer = Trainer(logger=False, accelerator="cpu")
    trainer.strategy.connect(third)
    trainer.save_checkpoint(tmp_path / "third.ckpt")
    again = lightning_lm.MLSTMLanguageModel.load_from_checkpoint(tmp_path / "third.ckpt")
    assert third.card().base == again.card().base == {"name": "second", "base": base}


def test_a_hub_models_licence_comes_from_its_readme(tmp_path, monkeypatch):
    lightning_lm.load("xlnet-small-imdb").export("huggingface", tmp_path / "hub")
    (tmp_path / "hub/README.md").write_text(
        "---\nlicense: other\nlicense_name: research-only\n---\n# A model\n"
    )
    monkeypatch.setattr("lightning_lm.store.loader.fetch_from_hub", lambda name: str(tmp_path / "hub"))
    lightning_lm.from_pretrained("hf:owner/name").save_pretrained(tmp_path / "mine")
    shutil.rmtree(tmp_path / "hub")
    card = open_model(tmp_path / "mine").card
    assert (card.license, card.base["name"], card.base["license"]) == (None, "hf:owner/name", "research-only")
    assert ModelCard.load(tmp_path / "mine/README.md").data.base_model == "owner/name"


@pytest.mark.parametrize(
    ("typed", "kept"),
    [
        ("data.train=/home/me/a.csv init_from=~/models/lm/", "data.train=a.csv init_from=lm/"),
        ("'data.train=[/my files/a.csv,/my files/b*.csv]'", "'data.train=[a.csv,b*.csv]'"),
        (
            r"'data.train=C:\Users\me\a.csv' data.val=hf:/home/me/set:test",
            "data.train=a.csv data.val=hf:set:test",
        ),
        (
            "data.train=s3://ours/a.csv 'data.val=https://host/b.csv?token=a/b'",
            "data.train=a.csv data.val=b.csv",
        ),
        ("data.train=data/a.csv init_from=hf:owner/name model.charset=/ab/c", None),
        ("card.license=https://host/terms", None),
    ],
)
def test_a_stored_command_has_no_absolute_path(typed, kept):
    assert Card("lda", command=f"train {typed}").to_dict()["command"] == f"train {kept or typed}"
