"""Every recipe at a tiny size. As a script, this is one rank that resumes the runs that it is given."""

import sys
import warnings
from collections import Counter
from contextlib import ExitStack
from itertools import pairwise
from pathlib import Path
from unittest import mock

import lightning as L
import torch
from torch.utils.data import DataLoader

import lightning_lm
from lightning_lm.store.curves import read_curves

STORED = Path(__file__).parents[1] / "formats" / "1"
STEPS, CHECKPOINT = 8, 4
#: These keep no state that two processes could share.
ONE_PROCESS = ("few_shot", "mlstm_transfer", "tfidf")
#: These work on the CPU, in fp32, whatever the hardware.
WORD_MODELS = ("lda", "multisense", "word2vec")
#: Batch norm and Adadelta amplify small differences, and each rank draws images of its own.
IMAGE_MODELS = ("scene_text", "scene_text_base", "scene_text_trba", "text_detector")


class Regression(L.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def training_step(self, batch):
        loss = (self.layer(batch).float() - batch[:, :1]).square().mean()
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch):
        self.log("val_loss", (self.layer(batch).float() - batch[:, :1]).square().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def train_dataloader(self):
        return DataLoader(torch.randn(128, 4, generator=torch.Generator().manual_seed(0)), 8)

    val_dataloader = train_dataloader


def settings(recipe, folder):
    """`folder` holds `reviews.csv` and `scores.csv`."""
    texts = {"data.train": str(folder / "reviews.csv")}
    batches = {**texts, "data.batch_size": 4, "global_batch_size": 4}
    windows = {**batches, "data.seq_length": 16, "data.split": [20, 1]}
    mlstm = {"model.hidden_size": 8, "model.embedding_size": 4}
    xlnet = {**batches, "model.dropout": 0.0, "model.attention_dropout": 0.0, "model.token_dropout": 0.0}
    new_xlnet = {**xlnet, "model.hidden_size": 8, "model.vocab_size": 60}
    images = {"model.channels": 16, "model.hidden_size": 4, "data.batch_size": 4, "data.augment": False}
    images |= {"data.train": str(STORED / "crops"), "data.val": str(STORED / "crops"), "data.synthetic": 0.5}
    marks = str(STORED.with_name("1-detector") / "crops" / "marks.txt")
    pictures = {"data.train": [marks] * 8, "data.val": marks}  # so that an epoch outlasts the steps
    words = {**texts, "data.min_count": 1}

    def start(name):
        return {"init_from": str(STORED / name / "model")}

    own = {
        "custom": {"model._target_": Regression},
        "distill": {**new_xlnet, "teacher": start("mlstm_classifier")["init_from"]},
        "few_shot": {**texts, **start("xlnet"), "model.features": ["embedding"], "model.c_values": [1]},
        "lda": {**words, "model.num_topics": 2},
        "mlstm_finetune": {**batches, **mlstm, "model.head_dropout": 0.0, "model.word_rows": 64},
        "mlstm_lm": {**windows, **mlstm},
        "mlstm_lm_large_batch": {**windows, **mlstm},
        "mlstm_transfer": {**texts, **start("mlstm_lm"), "model.c_values": [1]},
        "multisense": {**words, "model.subsample": 0},
        "scene_text": images,
        "scene_text_base": {**images, "data.words": texts["data.train"]},
        "scene_text_trba": {**images, "model.width": 32, "data.batch_size": 2, "optimizer.lr": 1e-3},
        "text_classifier": {**batches, **start("text_classifier"), "model.max_length": 16},
        "text_detector": {**pictures, "model.channels": 4, "data.crop_size": 64, "data.batch_size": 2},
        "tfidf": {**texts, "model.c_values": [1]},
        "word2vec": {**words, "model.subsample": 0},
        "xlnet_imdb": {**xlnet, **start("xlnet")},
        "xlnet_small": new_xlnet,
        "xlnet_stsb": {**xlnet, **start("xlnet"), "data.train": str(folder / "scores.csv")},
    }[recipe]
    if recipe in ONE_PROCESS:
        return own
    steps = {
        "trainer.max_steps": STEPS,
        "trainer.log_every_n_steps": STEPS,
        "trainer.val_check_interval": None,
    }
    return {**own, **steps, "trainer.limit_val_batches": 1, "checkpointing.every_steps": CHECKPOINT}


class Waits(L.Callback):
    """Where the host waits for the GPU in each step that is not the first, and neither logs nor saves."""

    def __init__(self):
        self.marks, self.seen = [], Counter()

    def on_train_start(self, trainer, module):
        if "fakecuda" in sys.modules:
            self.seen = sys.modules["fakecuda"].syncs
        else:  # a run puts both back
            warnings.filterwarnings("always", "called a synchronizing CUDA operation")
            warnings.showwarning = lambda message, kind, *place: self.seen.update([place[:2]])
            torch.cuda.set_sync_debug_mode("warn")

    def on_train_batch_start(self, trainer, *_):
        self.marks.append(Counter(self.seen))

    def on_train_end(self, trainer, module):
        if "fakecuda" not in sys.modules:
            torch.cuda.set_sync_debug_mode("default")

    def between(self, first, last):
        return [after - before for before, after in pairwise(self.marks[first : last + 1])]


def train(recipe, overrides):
    """Without the figures and the sample, which take longer than the run."""
    with ExitStack() as stack:
        stack.enter_context(mock.patch("lightning_lm.run.curves.CurveLogger.draw"))
        stack.enter_context(mock.patch("lightning_lm.core.module.BaseModule.figures", return_value={}))
        stack.enter_context(mock.patch("lightning_lm.MLSTMLanguageModel.sample_for_log", return_value=None))
        return lightning_lm.train(recipe, overrides)


def outcome(run):
    """The last losses of a run."""
    rows, _ = read_curves(run)
    last = rows[max(rows)] | run.metrics
    return {name: last[name] for name in last if name.endswith(("_loss", "_per_byte", "_per_token"))}


if __name__ == "__main__":
    for job in sys.argv[1:]:
        folder, precision = job.rsplit(":", 1)
        waits = Waits()
        overrides = {"resume": folder, "hardware": "multi_gpu", "hardware.precision": precision}
        overrides |= {"hardware.devices": 2, "hardware.workers": 0, "callbacks.waits": waits}
        overrides["trust_code"] = True
        train(None, overrides)
        print(max(step.total() for step in waits.between(2, 3)), flush=True)
