"""Every recipe on a GPU against the same run on the CPU: in each precision, resumed, and on two ranks."""

import functools
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import tiny_recipes
import torch
from tiny_recipes import CHECKPOINT, IMAGE_MODELS, ONE_PROCESS, WORD_MODELS, Waits, outcome, settings, train

from lightning_lm import UserError
from lightning_lm.cli.main import group_options
from lightning_lm.store.runs import Run

pytestmark = pytest.mark.gpu
RECIPES = group_options("recipe")
GRADIENT_RECIPES = [recipe for recipe in RECIPES if recipe not in (*ONE_PROCESS, *WORD_MODELS)]
TOLERANCES = {"fp32": 0.01, "fp16": 0.03, "fp16_master": 0.03, "bf16": 0.05}
#: A GPU draws its own dropout.
NOISY = (*IMAGE_MODELS, "text_classifier")
#: The loss of the CTC head waits four times.
MOST_WAITS = {"scene_text": 6, "scene_text_base": 6}


def has(precision):
    return precision != "bf16" or torch.cuda.is_bf16_supported(including_emulation=False)


@pytest.fixture(scope="module")
def run_of(reviews, tmp_path_factory):
    """A recipe's run and its waits. Each is made once."""
    folder = tmp_path_factory.mktemp("recipes")
    shutil.copy(reviews, folder)
    rows = [f"A man plays {n} songs.,A band plays.,{n / 16}\n" for n in range(80)]
    (folder / "scores.csv").write_text("sentence1,sentence2,score\n" + "".join(rows))

    @functools.cache
    def run(recipe, hardware, precision="fp32"):
        if recipe == "text_classifier":
            pytest.importorskip("transformers")
        overrides, waits = settings(recipe, folder), Waits()
        overrides |= {"hardware": hardware, "hardware.precision": precision, "hardware.tf32": False}
        overrides["output_dir"] = str(folder / f"{recipe}-{hardware}-{precision}")
        if precision != "fp32":
            overrides["hardware.workers"] = 0  # forks are dear, and the same in any precision
        if hardware == "gpu":
            overrides["callbacks.waits"] = waits
        return train(recipe, overrides), waits

    return run


def late_change(run):
    """What the steps after the first checkpoint did to the weights."""
    first, last = (torch.load(path, map_location="cpu")["state_dict"] for path in run.checkpoints()[-2:])
    names = [name for name in last if last[name].is_floating_point() and "running_" not in name]
    return torch.cat([(last[name] - first[name]).flatten() for name in names])


def likeness(run, reference):
    return torch.cosine_similarity(late_change(run).double(), late_change(reference).double(), 0, eps=1e-30)


def assert_learns_the_same(recipe, run, reference, tolerance):
    if recipe not in ONE_PROCESS and recipe != "lda":  # whose weights are counts
        assert likeness(run, reference) > (0.3 if recipe in NOISY else 0.9)
    if recipe not in ("word2vec", "multisense"):  # whose loss is a mean since the run was last started
        assert outcome(reference) and outcome(run) == pytest.approx(outcome(reference), rel=tolerance)


def cut_off(run, folder):
    """A copy of a run as it was at its first checkpoint."""
    shutil.copytree(run.folder, folder, ignore=shutil.ignore_patterns("metrics.json", "model"))
    first, last = Run(folder).checkpoints()
    assert first.endswith(f"{CHECKPOINT}.ckpt")
    os.remove(last)
    return str(folder)


@pytest.mark.parametrize("precision", TOLERANCES)
@pytest.mark.parametrize("recipe", RECIPES)
def test_a_recipe_learns_what_it_learns_on_the_cpu_and_seldom_waits(run_of, recipe, precision):
    if not has(precision):
        pytest.skip("this GPU has no bf16")
    if recipe in WORD_MODELS and precision != "fp32":
        with pytest.raises(UserError, match="has no half precision"):
            run_of(recipe, "gpu", precision)
        return
    (run, waits), (reference, _) = run_of(recipe, "gpu", precision), run_of(recipe, "cpu")
    assert_learns_the_same(recipe, run, reference, TOLERANCES[precision])
    if recipe in GRADIENT_RECIPES:
        steps = waits.between(1, 3)
        assert len(steps) == 2 and all(step.total() <= MOST_WAITS.get(recipe, 3) for step in steps), steps
    if recipe in WORD_MODELS:  # the process's memory, and not the idle GPU's
        assert run.metrics["peak_memory_mb"] > 100


@pytest.mark.parametrize("recipe", [*GRADIENT_RECIPES, *WORD_MODELS])
def test_a_run_from_a_gpu_resumes_on_the_cpu(run_of, recipe, tmp_path):
    precision = "fp32" if recipe in WORD_MODELS else "fp16_master"
    folder = cut_off(run_of(recipe, "gpu", precision)[0], tmp_path / "run")
    overrides = {"resume": folder, "hardware": "cpu", "callbacks.waits": None, "trust_code": True}
    assert_learns_the_same(recipe, train(None, overrides), run_of(recipe, "cpu")[0], TOLERANCES[precision])


def test_runs_from_the_cpu_resume_on_two_gpus(run_of, tmp_path):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    precisions = list(filter(has, TOLERANCES))
    jobs = {recipe: precisions[number % len(precisions)] for number, recipe in enumerate(GRADIENT_RECIPES)}
    arguments = [f"{cut_off(run_of(recipe, 'cpu')[0], tmp_path / recipe)}:{jobs[recipe]}" for recipe in jobs]
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1]), "WORLD_SIZE": "2"}
    ranks = [
        subprocess.Popen(
            [sys.executable, Path(tiny_recipes.__file__), *arguments],
            env={**os.environ, **place, "LOCAL_RANK": rank, "GLOO_SOCKET_IFNAME": "lo"},
            stdout=subprocess.PIPE,
            text=True,
        )
        for rank in "01"
    ]
    try:
        waits = [rank.communicate(timeout=600)[0].split() for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()
    assert [rank.returncode for rank in ranks] == [0, 0]
    for recipe, *counts in zip(jobs, *waits, strict=True):
        run = Run(tmp_path / recipe)
        assert run.metrics["processes"] == 2 and late_change(run).isfinite().all()
        assert max(map(int, counts)) <= MOST_WAITS.get(recipe, 3), recipe
        if recipe not in IMAGE_MODELS:
            assert likeness(run, run_of(recipe, "cpu")[0]) > (0.3 if recipe in NOISY else 0.9), recipe
