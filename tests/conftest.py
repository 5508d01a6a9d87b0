import csv
import gc
import importlib.metadata
import importlib.util
import io
import json
import logging
import os
import random
import re
import shutil
import socket
import subprocess
import sys
import uuid
import zipfile
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
from packaging.requirements import Requirement

# Tests run in parallel processes; spinning thread pools would only fight over the cores.
for variable in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
    os.environ.setdefault(variable, "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # some tests import ONNX Runtime before the package
os.environ.setdefault("LIGHTNING_LM_CUDA_GRAPHS", "1")
# Each session has a cache of its own, in which numba would compile everything again.
os.environ.setdefault("NUMBA_CACHE_DIR", str(Path(__file__).resolve().parents[1] / "build" / "numba"))
# With torch and Lightning loaded, the collector has a million objects to walk each time.
gc.set_threshold(50_000)

SHARED = Path(__file__).resolve().parents[2] / "shared"


def pytest_runtest_setup(item):
    # Every job starts with a full collection, which need not walk the imported modules again.
    gc.collect()
    gc.freeze()
    if item.get_closest_marker("wandb") and [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.skip("wandb runs only where loopback is the one network interface")
    if item.get_closest_marker("ray"):
        if [name for _, name in socket.if_nameindex()] != ["lo"]:
            pytest.skip("Ray runs only where loopback is the one network interface")
        if importlib.util.find_spec("ray") is None:
            pytest.skip("needs the cluster extra")
    if item.get_closest_marker("triton") and os.environ.get("TRITON_INTERPRET") != "1":
        pytest.skip("run by make test-triton")
    if item.get_closest_marker("gpu"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def shared():
    """Reference data that is kept beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("../shared is absent")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["LIGHTNING_LM_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def same_threads():
    """`hardware.threads` would outlast its test."""
    threads = sys.modules["torch"].get_num_threads() if "torch" in sys.modules else None
    yield
    if threads:
        sys.modules["torch"].set_num_threads(threads)


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        """The one JSON object on stdout."""
        return json.loads(self.out)

    @property
    def rows(self):
        return [json.loads(line) for line in self.out.split("\n") if line]


@pytest.fixture(scope="session")
def _one_composition():
    """Hydra 1.3 composes a config twice, the first time only to see whether it asks for a sweep.

    That takes a tenth of a second, and no config can ask without one of these words.
    """
    from hydra._internal.hydra import Hydra

    def get_mode(hydra, **arguments):
        can_ask = any(
            re.match(r"-|\+*(experiment|hydra\.mode|hydra\.searchpath)=", word) for word in sys.argv
        )
        return probe(hydra, **arguments) if can_ask else None

    if importlib.metadata.version("hydra-core").startswith("1.3"):
        probe, Hydra.get_mode = Hydra.get_mode, get_mode


@pytest.fixture(scope="session")
def cli(_one_composition):
    """Runs the command in this process. It must end with the status `expect`."""
    from lightning_lm.cli.main import main

    def run(*arguments, expect=0):
        out, err = io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True), io.StringIO()
        with redirect_stdout(out), redirect_stderr(err):
            try:
                code = main([str(argument) for argument in arguments])
            except SystemExit as stop:
                code = stop.code or 0
        outcome = Outcome(code, out.buffer.getvalue().decode(), err.getvalue())
        assert expect is None or code == expect, outcome.err
        return outcome

    return run


@pytest.fixture
def same_process(monkeypatch):
    """`bench` measures in this process, since each fresh one takes seconds to import torch."""
    monkeypatch.setattr("lightning_lm.cli.bench_sizes.in_fresh_process", lambda work, *given: work(*given))
    yield
    logging.disable(logging.NOTSET)


@pytest.fixture
def blank_figures(monkeypatch):
    """For tests that train often and look at no figure. Figures are still built, but not painted."""
    from PIL import Image

    def savefig(figure, file, format):
        Image.new("1", (1, 1)).save(file, format)

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", savefig)


@pytest.fixture(scope="session")
def reviews(tmp_path_factory):
    """A small CSV whose label can be read off one word."""
    generator = random.Random(0)
    words = {"neg": ["bad", "dull", "awful"], "pos": ["good", "great", "superb"]}
    path = tmp_path_factory.mktemp("data") / "reviews.csv"
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["text", "label"])
        for label in generator.choices(list(words), k=121):
            opening = generator.choice(["The film is", "I found it", "This café was", "Well, it is"])
            writer.writerow(
                [f"{opening} {'very ' * generator.randrange(3)}{generator.choice(words[label])}", label]
            )
    return path


@pytest.fixture(scope="session")
def language_model(reviews, tmp_path_factory):
    """The run of a tiny mLSTM that has learnt those reviews."""
    import lightning_lm

    settings = ["model.hidden_size=24", "data.batch_size=8", "data.seq_length=16", "trainer.max_steps=80"]
    folder = tmp_path_factory.mktemp("lm")
    return lightning_lm.train("mlstm_lm", [*settings, f"data.train={reviews}", f"output_dir={folder}"])


@pytest.fixture(scope="session")
def classifier(reviews, language_model, tmp_path_factory):
    """The run of a transfer from that model."""
    import lightning_lm

    settings = [f"init_from={language_model.folder}", f"data.train={reviews}", "model.c_values=[1,30]"]
    return lightning_lm.train("mlstm_transfer", [*settings, f"output_dir={tmp_path_factory.mktemp('clf')}"])


@pytest.fixture(scope="module")
def bucket():
    """The URL of an empty bucket on an S3 server that runs on loopback."""
    import s3fs
    from moto.server import ThreadedMotoServer

    server, name = ThreadedMotoServer("127.0.0.1", port=0, verbose=False), f"bucket-{uuid.uuid4().hex}"
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for variable in [variable for variable in os.environ if variable.startswith("AWS_")]:
            patch.delenv(variable)
        settings = {
            "AWS_ENDPOINT_URL": "http://{}:{}".format(*server.get_host_and_port()),
            "AWS_EC2_METADATA_DISABLED": "true",
            **dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "dummy"),
            **dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull),
        }
        for variable, value in settings.items():
            patch.setenv(variable, value)
        s3fs.S3FileSystem.clear_instance_cache()
        s3fs.S3FileSystem().mkdir(name)
        yield f"s3://{name}"
        s3fs.S3FileSystem.clear_instance_cache()
    server.stop()


def _link_requirements(distribution, extra, site, seen):
    """Link into `site` the installed packages that pip would bring with `distribution[extra]`."""
    for needed in map(Requirement, distribution.requires or []):
        if needed.marker is None or needed.marker.evaluate({"extra": extra}):
            found = importlib.metadata.distribution(needed.name)
            for name in {file.parts[0] for file in found.files} - {"..", "__pycache__", *os.listdir(site)}:
                (site / name).symlink_to(found.locate_file(name))
            for pair in {(found.name, each) for each in ("", *needed.extras)} - seen:
                seen.add(pair)
                _link_requirements(found, pair[1], site, seen)


@pytest.fixture(scope="session")
def slim(tmp_path_factory):
    """`slim(extra, *arguments)` gives the output of a Python that has only slim/ with that extra."""
    root, source = Path(__file__).parents[1], tmp_path_factory.mktemp("slim")
    for folder in ("lightning_lm", "conf", "slim"):
        shutil.copytree(root / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", "build"))
    shutil.copy(root / "pyproject.toml", source)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source / "slim", check=True, capture_output=True)

    @cache
    def site(extra):
        zipfile.ZipFile(next(source.glob("slim/dist/*.whl"))).extractall(folder := source / extra)
        _link_requirements(*importlib.metadata.distributions(path=[folder]), extra, folder, set())
        return folder

    def run(extra, *arguments, expect=0):
        variables = {**os.environ, "PYTHONPATH": str(site(extra))}
        command = [sys.executable, "-S", "-P", *map(str, arguments)]
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert done.returncode == expect, done.stderr
        return done.stderr if expect else done.stdout

    return run
