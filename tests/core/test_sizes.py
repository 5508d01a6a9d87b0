import shutil
from pathlib import Path

import pytest
import torch
import yaml

import lightning_lm
from lightning_lm import UserError

STORED = Path(__file__).parents[1] / "formats" / "1"


@pytest.mark.parametrize(
    ("family", "name", "value"),
    [
        ("mlstm_lm", "hidden_size", 30_000),
        ("mlstm_classifier", "num_layers", 10**9),
        ("mlstm_classifier", "head_sizes", [10**10]),
        ("xlnet", "vocab_size", 10**9),
        ("xlnet", "inner_size", 10**9),
        ("scene_text", "channels", 40_000),
        ("scene_text", "width", 10**7),
        ("lda", "num_topics", 10**10),
        ("word2vec", "embedding_size", 10**9),
        ("multisense", "senses", 10**9),
    ],
)
def test_an_absurd_size_is_refused_before_it_is_built(family, name, value, tmp_path):
    message = "at most|over the limit|building it asks for|less than or equal"
    with pytest.raises(UserError, match=message):
        lightning_lm.load(STORED / family, **{name: value})
    folder = shutil.copytree(STORED / family / "model", tmp_path / "model")
    card = yaml.safe_load((folder / "card.yaml").read_text())
    card["arguments"][name] = value
    (folder / "card.yaml").write_text(yaml.safe_dump(card))
    with pytest.raises(UserError, match=message):
        lightning_lm.load(folder)


def test_a_new_model_must_fit_in_memory():
    with pytest.raises(UserError, match="this machine's memory"):
        lightning_lm.MLSTMLanguageModel.for_data(None, hidden_size=10**7)


def test_a_subclass_keeps_the_guard_and_may_build_what_it_likes_itself():
    class Large(lightning_lm.MLSTMLanguageModel):
        def __init__(self, **arguments):
            super().__init__(**arguments)
            self.teacher = [torch.empty(10**10, device="meta")]

    assert Large.from_pretrained(STORED / "mlstm_lm").teacher
    with pytest.raises(UserError, match="do not fit its weights"):
        Large.from_pretrained(STORED / "mlstm_lm", hidden_size=30_000)
    with pytest.raises(UserError, match="this machine's memory"):
        Large.for_data(None, hidden_size=10**7)
