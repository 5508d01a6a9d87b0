import numpy as np
import torch

import lightning_lm
from lightning_lm.models.mlstm.teacher import Teacher
from lightning_lm.plugins.optim.muon import Muon, orthogonalized


def test_the_teacher_weighs_words_and_pairs_at_their_last_byte():
    texts = [b"so good", b"so bad", b"not good", b"not bad", b"GOOD", b"bad"] * 5
    teacher = Teacher(texts, np.array([True, False, False, True, True, False] * 5))
    evidence = teacher.evidence(np.frombuffer(b"Good, not good.", np.uint8)[None])[0]
    assert evidence[3] > 0 > evidence[13] and set(np.flatnonzero(evidence)) <= {3, 8, 13}


def test_the_unit_learns_the_sentiment(cli, reviews, language_model, tmp_path, tmp_path_factory):
    as_imdb = tmp_path_factory.mktemp("imdb") / "reviews.csv"
    numbered = reviews.read_text("utf-8").replace(",neg", ",0").replace(",pos", ",1")
    as_imdb.write_text(numbered + "The film has no label,-1\n", "utf-8")
    settings = [
        "data.batch_size=16",
        "data.seq_length=32",
        "optimizer.lr=0.03",
        "trainer.max_steps=150",
        "model.unit=5",
    ]
    cli(
        "train",
        "recipe=mlstm_distill",
        f"init_from={language_model.folder}",
        f"data.train={as_imdb}",
        *settings,
        f"output_dir={tmp_path}",
    )
    model = lightning_lm.load(tmp_path)
    good, bad = (model.trace(f"The film is very {word}")[1][-1] for word in ("superb", "awful"))
    assert model.sentiment_unit() == (5, 1) and good - bad > 0.3
    transfer = [
        "recipe=mlstm_transfer",
        f"init_from={tmp_path}",
        f"data.train={reviews}",
        "model.c_values=[30]",
    ]
    cli("train", *transfer, "model.unit=5", f"output_dir={tmp_path}/classifier")
    assert lightning_lm.load(tmp_path / "classifier").sentiment_unit() == (5, 1)


def test_excluded_texts_stay_out_of_training(cli, tmp_path):
    (tmp_path / "train.csv").write_text("text,label\n" + "".join(f"review {n},{n % 2}\n" for n in range(30)))
    (tmp_path / "test.csv").write_text("text,label\nreview 3,1\nreview 4,0\nanother,1\n")
    common = [f"data.train={tmp_path}/train.csv", f"data.exclude={tmp_path}/test.csv", "data.split=[1]"]
    for recipe, kept in (("mlstm_lm", "in 28 documents"), ("mlstm_finetune", "28 train")):
        settings = ["model.hidden_size=8", "trainer.max_steps=1", f"output_dir={tmp_path}/{recipe}"]
        assert kept in cli("train", f"recipe={recipe}", *common, *settings).err


def test_muon_evens_out_the_singular_values_and_is_adam_for_vectors():
    torch.manual_seed(0)
    for matrix in (torch.randn(20, 50), torch.randn(50, 20)):
        left, _, right = torch.linalg.svd(matrix.double(), full_matrices=False)
        core = left.T @ orthogonalized(matrix).double() @ right.T
        assert (core - torch.eye(20)).abs().max() < 0.35 and (core - core.diag().diag()).abs().max() < 1e-3
    ours, theirs = (torch.ones(5, requires_grad=True) for _ in range(2))
    settings = {"lr": 0.1, "betas": (0.9, 0.99), "weight_decay": 0.1}
    for weight, optimizer in (
        (ours, Muon([ours], **settings)),
        (theirs, torch.optim.AdamW([theirs], **settings)),
    ):
        for step in range(4):
            weight.grad = torch.arange(5.0) - step
            optimizer.step()
    assert torch.allclose(ours, theirs, atol=1e-6)
