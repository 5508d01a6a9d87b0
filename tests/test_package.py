"""The package as it is shipped."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import lightning_lm

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = ("lightning_lm", "conf", "zoo", "benchmarks")


def test_every_public_name_loads():
    assert all(callable(getattr(lightning_lm, name)) for name in lightning_lm.__all__)


def test_the_wheel_holds_everything_and_works_elsewhere(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    files = [path.relative_to(source) for path in source.rglob("*") if path.is_file()]
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    zipfile.ZipFile(next(source.glob("dist/*.whl"))).extractall(site)

    inside = [
        site / path if path.parts[0] == "lightning_lm" else site / "lightning_lm" / path for path in files
    ]
    assert [path for path in inside if not path.exists()] == []
    (site / "lightning_lm/conf/recipe/only_here.yaml").write_text("# @package _global_\ndefaults: [mlstm_lm]")
    command = [sys.executable, "-m", "lightning_lm", "train", "recipe=only_here", "--cfg", "job"]
    printed = subprocess.check_output(command, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)})
    assert b"lightning_lm.MLSTMLanguageModel" in printed
