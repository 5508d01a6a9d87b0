import csv
import math
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from lightning.pytorch import Trainer

import lightning_lm
from lightning_lm import LanguageModelData, MLSTMLanguageModel

DOCUMENTS = ["one", "and twö", "three three", "4", "the fifth", "six"]
STREAM = "".join(f"\n{text}" for text in DOCUMENTS).encode()


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "corpus.txt").write_text("\n".join(DOCUMENTS), encoding="utf-8")
    return tmp_path / "corpus.txt"


def batches(corpus, rank=0, world_size=1, accumulation=1, epoch=0, **options):
    data = LanguageModelData(corpus, **options)
    data.trainer = SimpleNamespace(
        global_rank=rank,
        world_size=world_size,
        accumulate_grad_batches=accumulation,
        training=False,
        accelerator=None,
    )
    loader = data.train_dataloader()
    loader.sampler.set_epoch(epoch)
    return list(loader)


@pytest.mark.parametrize(("reset", "starts"), [("document", "oat4ts"), ("shard", "o4"), ("never", "")])
def test_a_lane_is_one_unbroken_stream(corpus, reset, starts):
    options = {"batch_size": 1, "seq_length": 5, "reset": reset, "shards": 2}
    windows = batches(corpus, **options) + batches(corpus, epoch=1, **options)
    read = bytes(torch.cat([w["bytes"][:-1, 0] for w in windows]).tolist())
    targets = bytes(torch.cat([w["bytes"][1:, 0] for w in windows]).tolist())
    assert read in STREAM * 4 and targets[:-1] == read[1:] and len(read) >= 2 * len(STREAM)
    marked = torch.cat([w["reset"][:, 0] for w in windows])[: len(STREAM)].nonzero().flatten().tolist()
    assert sorted(read[at : at + 2].decode() for at in marked) == sorted(f"\n{start}" for start in starts)


def test_lanes_are_the_same_however_the_batch_is_shared(corpus):
    whole = batches(corpus, batch_size=4, seq_length=-3)
    ranks = [batches(corpus, rank, 2, 2, batch_size=1, seq_length=-3) for rank in range(2)]
    assert len(whole) == 3 and sum(w["reset"].numel() for w in whole) >= len(STREAM)
    for step, window in enumerate(whole):
        parts = [ranks[rank][2 * step + turn]["bytes"] for rank in range(2) for turn in range(2)]
        assert torch.equal(torch.cat(parts, 1), window["bytes"])


@pytest.mark.parametrize("reset", ["document", "never"])
def test_every_byte_is_scored_once(cli, corpus, language_model, reset):
    module = MLSTMLanguageModel.from_pretrained(language_model)
    pieces = [STREAM] if reset == "never" else [f"\n{text}".encode() for text in DOCUMENTS]
    ids = [torch.tensor(list(piece)) for piece in pieces]
    nats = sum(F.cross_entropy(module(i[:-1, None])[0][:, 0], i[1:], reduction="sum").item() for i in ids)
    count = sum(map(len, pieces)) - len(pieces)
    for size in (1, 4):
        settings = [f"data.test={corpus}", f"data.eval_reset={reset}", f"batch_size={size}"]
        scores = cli("evaluate", f"checkpoint={language_model.folder}", *settings).json
        means = {"bits_per_byte": nats / count / math.log(2), "loss": nats / count}
        assert scores == pytest.approx({**means, "bytes": count})


def test_a_split_holds_each_document_once(reviews):
    data = LanguageModelData(reviews, split=[0.8, 0.1])
    data.trainer = SimpleNamespace(lightning_module=MLSTMLanguageModel(2))
    data.setup("fit")
    parts = {
        name: s.span(0, s.documents).tobytes().decode().split("\n")[1:] for name, s in data.streams.items()
    }
    assert {name: len(texts) for name, texts in parts.items()} == {"train": 97, "val": 12, "test": 12}
    with open(reviews, encoding="utf-8") as file:
        assert sorted(t for texts in parts.values() for t in texts) == sorted(
            r["text"] for r in csv.DictReader(file)
        )


def test_a_stock_trainer_and_its_checkpoint(corpus, tmp_path):
    module = MLSTMLanguageModel(8, num_layers=2, optimizer={"lr": 0.05})
    data = LanguageModelData(corpus, test=corpus, batch_size=2, seq_length=8, reset="document", num_workers=1)
    trainer = Trainer(max_steps=30, logger=False, enable_progress_bar=False, default_root_dir=tmp_path)
    trainer.fit(module, data)
    assert trainer.test(module, data, verbose=False)[0]["test_bits_per_byte"] < 4
    path = trainer.checkpoint_callback.best_model_path
    for loaded in (MLSTMLanguageModel.load_from_checkpoint(path), MLSTMLanguageModel.from_pretrained(path)):
        torch.testing.assert_close(loaded.state_dict(), module.state_dict())


def test_generation(language_model):
    assert language_model.metrics["val_bits_per_byte"] < 2
    model = lightning_lm.load(language_model)
    assert model.generate("é", seed=1) == model.generate("é", seed=1) != model.generate("é", seed=2)
    greedy = model.generate("The f", length=9, temperature=0)
    assert greedy == model.generate("The f", length=9, top_k=1)
    ids = torch.tensor(list(f"\n{greedy}".encode()))
    assert model.network(ids[:-1, None])[0][-9:, 0].argmax(1).tolist() == ids[-9:].tolist()
    for length in range(12):  # whatever is drawn, the text is whole characters
        assert len(model.generate(length=length, temperature=50.0, seed=length).encode()) == length


def test_a_held_unit_enters_the_following_step(language_model):
    model = lightning_lm.load(language_model)
    text, state = b"\nI", None
    for position in range(8):
        logits, state = model.network(torch.tensor([[text[position]]]), state)
        state[0].data[0, 0, 0] = -30
        text += bytes([logits[0, 0, :128].argmax()]) * (position + 1 == len(text))
    steered = model.generate("I", length=7, temperature=0, unit=0, value=-30)
    assert steered == text[1:].decode() != model.generate("I", length=7, temperature=0)
