import csv
import random

import pytest

FILLER = "the film was a story about people in 1999, and its café scene ran for 19, or 9, minutes".split()  # noqa: SIM905


@pytest.fixture(scope="session")
def opinions(tmp_path_factory):
    """A table whose label is told by one word, and another of pairs with a score."""
    folder, generator = tmp_path_factory.mktemp("opinions"), random.Random(0)

    def sentence(word):
        words = generator.choices(FILLER, k=generator.randint(1, 12))
        words.insert(generator.randint(0, len(words)), word)
        return " ".join(words)

    singles = [(sentence(("awful", "superb")[n % 2]), ("neg", "pos")[n % 2]) for n in range(160)]
    pairs = [
        (sentence("film"), sentence(("awful", "superb")[n % 2]), 0.5 + n % 2 + n / 999) for n in range(160)
    ]
    for name, rows in (
        ("singles.csv", [("text", "label"), *singles]),
        ("pairs.csv", [("sentence1", "sentence2", "score"), *pairs]),
    ):
        with open(folder / name, "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    return folder


@pytest.fixture(scope="session")
def vocabulary():
    """A SentencePiece model like the released one, where a digit and a comma can share a piece."""
    import io

    import sentencepiece

    generator, model = random.Random(0), io.BytesIO()
    words = [*FILLER, "awful", "superb", "cafe", "Film", '"so"', "x9,", "y9,", "z9,", "0123456789,"]
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(" ".join(generator.choices(words, k=9)) for _ in range(300)),
        model_writer=model,
        vocab_size=90,
        hard_vocab_limit=False,
        control_symbols=["<cls>", "<sep>", "<pad>", "<mask>", "<eod>"],
        user_defined_symbols=["<eop>"],
        minloglevel=2,
    )
    return model.getvalue()


@pytest.fixture(scope="session")
def tiny(vocabulary):
    """The arguments of a very small model."""
    return {"tokenizer": vocabulary, "vocab_size": 96, "hidden_size": 16, "num_layers": 2, "num_heads": 2}


@pytest.fixture(scope="session")
def start(tiny, tmp_path_factory):
    """An untrained model in transformers' layout, to stand for released weights."""
    import torch

    import lightning_lm

    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("start") / "xlnet"
    lightning_lm.XLNetClassifier(**tiny, labels=["a", "b", "c"]).predictor().export("huggingface", folder)
    return folder
