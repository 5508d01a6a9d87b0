"""ParameterServerStrategy, from Python and through the hardware files."""

import copy
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch import Callback, Trainer
from numpy.testing import assert_array_equal
from table_toys import Counter, Pairs, Regression
from torch.testing import assert_close
from torch.utils.data import DataLoader, TensorDataset

from lightning_lm.errors import UserError
from lightning_lm.paramserver import JobFailed
from lightning_lm.paramserver.local import Local
from lightning_lm.plugins import ParameterServerStrategy, ScaledPrecision
from lightning_lm.plugins.parameter_server import strategy as parameter_server
from lightning_lm.plugins.parameter_server.launch import Launcher
from lightning_lm.store import families
from lightning_lm.store.loader import open_model

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("blank_figures")]

X = torch.randn(64, 4, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
Y = (X[:, :1] * X[:, 1:2] + X[:, 2:3]).tanh()
TINY = [
    "model.hidden_size=16",
    "model.embedding_size=8",
    "data.seq_length=8",
    "data.split=[0.998,0.001,0.001]",
]


@pytest.fixture(autouse=True)
def in_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(families.FAMILIES, "toy_counter", families.Family(Counter, None, Pairs))


@pytest.fixture
def warm(_ray_server, monkeypatch):
    """All Trainers share one pair of workers, since a new one spends seconds importing Lightning."""

    class Shared(Launcher):
        def launch(self, *args, **kwargs):
            if self._server is not _ray_server:
                _ray_server._seat, self._server = self._server._seat, _ray_server
            return super().launch(*args, **kwargs)

        def close(self):
            pass

    monkeypatch.setattr(parameter_server, "Launcher", Shared)


def trainer(staleness=0, **settings):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    quiet |= {"enable_checkpointing": False, "num_sanity_val_steps": 0}
    return Trainer(
        accelerator="cpu", devices=2, strategy=ParameterServerStrategy(staleness), **quiet | settings
    )


def loaders():
    """Lightning would shuffle the training rows, unless they come with a sampler of their own."""
    return Halves(), DataLoader(TensorDataset(X[:7], Y[:7]), batch_size=3)


class Halves:
    def __len__(self):
        return 4

    def __iter__(self):
        own = slice(torch.distributed.get_rank(), None, 2)
        return zip(X[own].split(8), Y[own].split(8), strict=True)


def by_hand(epochs):
    """What DDP computes for two ranks that each accumulate two batches."""
    module = Regression()
    optimizer = module.configure_optimizers()
    for epoch in range(epochs):
        module.layers[0].requires_grad_(epoch > 0)
        for step in (0, 1):
            optimizer.zero_grad()
            for rank in (0, 1):
                for batch in list(zip(X[rank::2].split(8), Y[rank::2].split(8), strict=True))[2 * step :][:2]:
                    buffers = copy.deepcopy(dict(module.named_buffers()))
                    (module.loss(batch) / 4).backward()
                    if rank:  # only the first rank's statistics are kept
                        module.load_state_dict(buffers, strict=False)
            torch.nn.utils.clip_grad_norm_(module.parameters(), 0.5)
            optimizer.step()
    return module.eval()


@pytest.mark.ray
def test_bsp_computes_what_ddp_does_scores_every_row_once_and_resumes(warm):
    settings = {"accumulate_grad_batches": 2, "gradient_clip_val": 0.5}
    first = trainer(max_epochs=2, enable_checkpointing=True, **settings)
    first.fit(module := Regression(), *loaders())
    assert_close(module.state_dict(), by_hand(2).state_dict(), rtol=0, atol=1e-9)

    second, expected = trainer(max_epochs=4, **settings), by_hand(4)
    second.fit(module := Regression(), *loaders(), ckpt_path=first.checkpoint_callback.best_model_path)
    assert_close(module.state_dict(), expected.state_dict(), rtol=0, atol=1e-9)
    error = pytest.approx(expected.loss((X[:7], Y[:7])).item(), rel=1e-5)
    assert second.validate(module, loaders()[1], verbose=False) == [{"metric": error, "plain": error}]
    assert not torch.distributed.is_initialized()


class Straggler(Callback):
    """The first worker starts only when the second has taken all the steps that it may."""

    def __init__(self, lead):
        self.lead = lead

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_rank == 1 and trainer.global_step == self.lead:
            trainer.strategy.broadcast(None)

    def on_before_backward(self, trainer, *_):
        if trainer.global_rank == 0 and trainer.global_step == 0:
            trainer.strategy.broadcast(None)

    def on_train_epoch_start(self, trainer, module):
        assert trainer.strategy.count_votes([trainer.global_rank == 1]) in ([False], [True])

    def on_fit_end(self, trainer, module):
        first, second = module.all_gather(torch.cat([each.flatten() for each in module.parameters()]))
        assert torch.equal(first, second)


@pytest.mark.ray
@pytest.mark.parametrize("staleness, lead", [(2, 2), (None, 4)])
def test_ssp_and_asp_let_a_worker_run_ahead_and_learn_nearly_as_well(warm, staleness, lead):
    module = Regression()
    trainer(staleness, max_epochs=12, callbacks=Straggler(lead), limit_val_batches=0).fit(module, *loaders())
    trainer(0, max_epochs=12, limit_val_batches=0).fit(in_step := Regression(), *loaders())
    start, stale, exact = (each.loss((X, Y)).item() for each in (Regression(), module, in_step))
    assert start - stale > 0.85 * (start - exact) > 0.3 * start


@pytest.mark.ray
def test_half_precision_works_in_step_and_is_refused_otherwise(warm):
    def fit(staleness, **settings):
        module = Regression().float()
        trainer(staleness, max_epochs=2, **settings).fit(
            module, DataLoader(TensorDataset(X.float(), Y.float()), 8)
        )
        return module.loss((X.float(), Y.float())).item()

    assert fit(0, plugins=ScaledPrecision("fp16", None)) == pytest.approx(fit(0), rel=0.1)
    with pytest.raises(UserError, match="Half precision"):
        trainer(1, plugins=ScaledPrecision("bf16")).fit(Regression(), *loaders())


COUNTER = ["model._target_=table_toys.Counter", "data._target_=table_toys.Pairs", "trainer.max_steps=12"]
COUNTER += ["trainer.val_check_interval=5", "checkpointing.every_steps=4", "trainer.gradient_clip_val=null"]
COUNTER += [
    f"~model.{key}" for key in ("hidden_size", "embedding_size", "num_layers", "dropout", "weight_norm")
]
COUNTER += ["~model.cleaning", "~data.seq_length", "~data.reset"]


def tables_of(run):
    network = Counter.from_pretrained(run).network
    return network.counts.get().to_dense(), network.means.get()


def test_a_module_that_owns_tables_trains_and_resumes_in_one_process(cli):
    job = ["train", *COUNTER, "data.batch_size=40"]
    assert cli(*job, "output_dir=whole").json["test_pairs"] == 480
    cli(*job, "output_dir=parts", "trainer.max_steps=5")
    assert "warning" not in cli("train", "resume=parts", "trust_code=true", "trainer.max_steps=12").err
    expected = np.zeros((20, 50))
    np.add.at(expected, tuple(Pairs.pairs.T), 2)
    assert_array_equal(tables_of("parts")[0], expected)
    assert_array_equal(tables_of("parts")[1], tables_of("whole")[1])
    assert not [name for name in open_model("whole").weights if "updater" in name]
    assert "Use hardware=param_server" in cli(*job, "hardware=cpu_ddp", expect=2).err


@pytest.mark.ray
@pytest.mark.slow
def test_the_mlstm_ends_as_one_process_does_with_the_same_global_batch(cli, warm):
    job = ["train", *TINY, "data.batch_size=4", "global_batch_size=8", "trainer.max_steps=12"]
    alone, shared = (cli(*job, f"hardware={name}").json for name in ("cpu", "param_server"))
    for name in ("val_bits_per_byte", "test_bits_per_byte"):
        assert shared[name] == pytest.approx(alone[name], rel=1e-5)
    assert (shared["processes"], shared["test_bytes"]) == (2, alone["test_bytes"])


@pytest.mark.ray
@pytest.mark.slow
def test_the_same_module_runs_on_ray_and_goes_on_after_ctrl_c_or_a_killed_shard(cli, warm, tmp_path):
    job = ["train", *COUNTER, "global_batch_size=40"]
    alone = cli(*job, "output_dir=alone").json
    job += ["hardware=param_server"]
    assert cli(*job, "output_dir=stale", "hardware.strategy.staleness=2").json["test_pairs"] == 480

    mishap = ["+callbacks.mishap._target_=table_toys.Mishap", "+callbacks.mishap.step=9"]
    message = cli(*job, *mishap, "output_dir=killed", "max_restarts=0", expect=2).err.splitlines()[-1]
    assert "has died" in message and message.endswith(
        f"lightning-lm train resume={tmp_path}/killed trust_code=true"
    )
    resume = ["train", "resume=killed", "trust_code=true"]
    stopped = cli(*resume, *mishap, "+callbacks.mishap.interrupt=true", expect=130)
    assert "step-00000008" in stopped.err and "Stopped, with a checkpoint" in stopped.err
    shutil.copytree("killed", "moved")
    assert cli(*resume).json["test_error"] == pytest.approx(alone["test_error"])
    # One process takes the two blocks in turn, with a clock each, so only the counts must agree.
    cli("train", "resume=moved", "trust_code=true", "hardware=cpu")
    assert_array_equal(tables_of("moved")[0], tables_of("alone")[0])
    assert_array_equal(tables_of("killed")[0], tables_of("alone")[0])
    assert tables_of("killed")[1] == pytest.approx(tables_of("alone")[1], abs=1e-9)


@pytest.mark.ray
@pytest.mark.slow
def test_large_tables_stay_off_the_caller_and_a_job_that_loses_a_shard_goes_on(cli, warm, monkeypatch):
    job = ["train", *COUNTER, "global_batch_size=40", "hardware=param_server"]
    unbroken = cli(*job, "output_dir=unbroken").json
    monkeypatch.setenv("LIGHTNING_LM_LARGE_MB", "0")
    with monkeypatch.context() as patch:
        patch.setattr(Local, "__init__", lambda *_: pytest.fail("A table was made in the caller."))
        mishap = ["+callbacks.mishap._target_=table_toys.Mishap", "+callbacks.mishap.step=9"]
        result = cli(*job, *mishap, "+callbacks.mishap.once=spent", "output_dir=broken")
    assert "Restart 1 of 3" in result.err and "step-00000008" in result.err
    for name in ("test_error", "val_error", "best_step", "steps"):
        assert result.json[name] == unbroken[name]
    for ours, expected in zip(tables_of("broken"), tables_of("unbroken"), strict=True):
        assert_array_equal(ours, expected)
    assert not list(Path("unbroken").rglob("*.npy")) and not list(Path("broken").glob(".tables*"))
    kept = sorted(path.name for path in Path("broken/checkpoints").iterdir())
    assert kept == [f"step-{step:08}.ckpt{end}" for step in (8, 12) for end in ("", ".tables")]

    # Moved, short of a part, and in one process.
    Path("broken").rename("moved")
    next(Path("moved/checkpoints/step-00000012.ckpt.tables").iterdir()).unlink()
    result = cli("train", "resume=moved", "trust_code=true", "hardware=cpu", "callbacks.mishap=null")
    assert "Passing over a checkpoint" in result.err and result.json["test_pairs"] == 480


def test_restarts_are_bounded(cli, monkeypatch):
    def lose_a_shard(*_):
        raise JobFailed("Shard 0 has died.")

    monkeypatch.setattr(Counter, "training_step", lose_a_shard)
    errors = cli("train", *COUNTER, "max_restarts=2", expect=2).err
    assert errors.count("Restart") == 2 and "To go on: lightning-lm train resume=" in errors.splitlines()[-1]


@pytest.mark.parametrize(
    "setting, words",
    [
        ("hardware.strategy.staleness=-1", "staleness must be"),
        ("hardware.strategy.shards=0", "shards must be"),
        ("hardware.strategy.address=head", "HOST:PORT"),
        ("hardware.num_nodes=2", "devices to the number of workers"),
    ],
)
def test_wrong_settings_are_refused_before_ray_is_started(cli, setting, words):
    assert words in cli("train", "hardware=param_server", setting, expect=2).err.splitlines()[-1]
