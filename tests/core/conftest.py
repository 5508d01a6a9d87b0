"""Every family at a tiny size, with its data in memory."""

from dataclasses import dataclass
from pathlib import Path

import pytest
from PIL import Image, ImageDraw

import lightning_lm as llm

STORED = Path(__file__).parents[1] / "formats" / "1"
TEXTS = [f"a {'very ' * (n % 5)}{('bad', 'good')[n % 2]} {('film', 'plot')[n // 2 % 2]}" for n in range(16)]
LABELS = ["0", "1"] * 8
WORDS = ["good", "bad", "dog", "gab"] * 4
PAIRS = "good,bad,1\nfilm,plot,8\nvery,a,3\ngood,film,4\n"


def drawn(word):
    ImageDraw.Draw(image := Image.new("L", (32, 16), 255)).text((2, 2), word)
    return image


@dataclass
class Family:
    name: str
    module_class: type
    arguments: dict
    data_class: type
    table: dict
    data_options: dict

    @property
    def inputs(self):
        return next(iter(self.table.values()))

    @property
    def examples(self):
        """What a user's own data set would hold."""
        return list(zip(*self.table.values(), strict=True)) if "label" in self.table else self.inputs

    def data(self, **options):
        return self.data_class(**{"train": self.table, "val": self.table, **self.data_options, **options})

    def module(self, data=None, kind=None, **arguments):
        return (kind or self.module_class).for_data(data or self.data(), **{**self.arguments, **arguments})


@pytest.fixture
def family(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, rows = request.param, {"batch_size": 4}
    labelled = llm.TextClassificationData, {"text": TEXTS, "label": LABELS}, rows
    mlstm = {"hidden_size": 4, "embedding_size": 4, "dropout": 0.5}
    if name == "mlstm_lm":
        texts = llm.LanguageModelData, {"text": TEXTS}, {**rows, "seq_length": 16}
        return Family(name, llm.MLSTMLanguageModel, mlstm, *texts)
    if name == "mlstm_classifier":
        return Family(name, llm.MLSTMClassifier, mlstm, *labelled)
    if name == "xlnet":
        return Family(name, llm.XLNetClassifier, {"init_from": STORED / name}, *labelled)
    if name == "text_classifier":
        pytest.importorskip("transformers")
        return Family(name, llm.TextClassifier, {"init_from": STORED / name}, *labelled)
    if name == "tfidf":
        return Family(name, llm.TfidfClassifier, {}, *labelled)
    if name == "few_shot":
        return Family(name, llm.FewShotClassifier, {"init_from": STORED / "xlnet"}, *labelled)
    if name == "mlstm_transfer":  # a way to train an mlstm_classifier
        return Family(name, llm.MLSTMTransfer, {"init_from": STORED / "mlstm_lm", "c_values": 30}, *labelled)
    if name == "text_detector":
        marks = STORED.with_name("1-detector") / "crops" / "marks.txt"
        options = {"train": marks, "val": marks, "crop_size": 64, "batch_size": 2}
        images = {"image": list(map(drawn, WORDS[:2]))}
        return Family(name, llm.TextDetector, {"channels": 4}, llm.TextDetectorData, images, options)
    if name == "scene_text":
        table = {"image": list(map(drawn, WORDS)), "label": WORDS}
        sizes = {"charset": "abdgo", "channels": 16, "hidden_size": 4, "width": 32}
        return Family(name, llm.SceneTextRecognizer, sizes, llm.SceneTextData, table, rows)
    if name == "lda":
        return Family(name, llm.TopicModel, {"num_topics": 2}, llm.TopicData, {"text": TEXTS}, {})
    assert name in ("word2vec", "multisense"), f"Give this fixture a tiny {name} and its data."
    Path("pairs.csv").write_text(PAIRS)
    kind = {"word2vec": llm.Word2Vec, "multisense": llm.MultiSenseEmbedding}[name]
    texts = llm.WordVectorData, {"text": TEXTS}, {"val": "pairs.csv"}
    return Family(name, kind, {"embedding_size": 4, "subsample": 0}, *texts)
