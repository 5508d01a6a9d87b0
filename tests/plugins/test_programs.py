import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "foreign_module.py"


def run_example():
    sys.argv = [str(EXAMPLE), "--devices", "2"]
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    sys.stdout.flush()


def test_the_example_learns_without_skipping(on_ranks):
    on_ranks(run_example, variables=lambda rank: {"LOCAL_RANK": rank, "CUDA_VISIBLE_DEVICES": ""})
    found = re.search(r"accuracy ([\d.]+), .* (\d+) of 110 steps skipped", Path("rank0.log").read_text())
    assert float(found[1]) > 0.93 and int(found[2]) <= 1


@pytest.mark.parametrize(
    "case",
    ["scaler_step", "first_steps_foreign", "info_loss_fp16_master", "memory_bf16_true", "loss_bf16_true"],
)
def test_the_benchmarks_run(cli, case):
    (row,) = cli("bench", "suite=plugins", "quick=true", f"cases={case}").rows
    assert row["case"] == case and row["ours"] > 0 and row["peer"] > 0
