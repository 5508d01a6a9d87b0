"""Cases of the paramserver suite: the memory of each process, while the command works on a large model."""

import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from lightning_lm.benchmarks.harness import Result, Settings, result
from lightning_lm.benchmarks.paramserver_jobs import zipf

LIMIT_MB = 2000
_EVERY_WORD = ("data.stop_words=null", "data.max_document_share=null", "model.phrases=false")


def run(settings: Settings) -> Iterator[Result]:
    for case, measure in (("large_vectors", _vectors), ("large_lda", _topics)):
        if settings.wants(case) and (settings.only or not settings.quick):  # each starts Ray twice
            with tempfile.TemporaryDirectory() as folder:
                yield measure(Path(folder), settings.quick)


def _watched(folder: Path, quick: bool, *arguments: str) -> dict[str, float]:
    """Run the command. Gives its seconds, and for each kind of process the most private memory in MB."""
    variables = dict(os.environ)
    if quick:
        variables["LIGHTNING_LM_LARGE_MB"] = "0.01"
    peaks: dict[str, float] = defaultdict(float)
    started = time.perf_counter()
    with (folder / "log").open("w") as log:
        command = [sys.executable, "-m", "lightning_lm", *arguments]
        first = psutil.Popen(command, cwd=folder, env=variables, stdout=log, stderr=subprocess.STDOUT)
        while first.poll() is None:
            for process in [first, *first.children(recursive=True)]:
                with suppress(psutil.Error):
                    kind = "shard" if "Shard" in process.name() else "worker"
                    memory = process.memory_info()  # `shared` is mapped files and Ray's messages
                    peaks[kind] = max(peaks[kind], round((memory.rss - memory.shared) / 1e6))
            time.sleep(0.1)
    if first.returncode:
        raise RuntimeError((folder / "log").read_text()[-3000:])
    return {**peaks, "seconds": round(time.perf_counter() - started)}


def _vectors(folder: Path, quick: bool) -> Result:
    """Two tables on six shards. The text has each word once."""
    words, size = (600, 10) if quick else (1_500_000, 500)
    lines = (" ".join(f"w{n}" for n in range(start, start + 20)) for start in range(0, words, 20))
    (folder / "words.txt").write_text("\n".join(lines))
    job = ["recipe=word2vec", "hardware=param_server", "hardware.strategy.shards=6", "output_dir=run"]
    job += ["data.train=words.txt", "data.min_count=1", f"data.batch_size={words // 300}"]
    job += [f"model.embedding_size={size}", "model.subsample=0", "checkpointing.keep=1"]
    steps = {
        "train": ["train", *job, "trainer.max_steps=4"],
        "resume": ["train", "resume=run", "trainer.max_steps=8"],
        "export": ["export", "checkpoint=run", "format=word2vec_binary", "output=vectors.bin"],
        "predict": ["predict", "checkpoint=run", "text=w7"],
    }
    figures = {name: _watched(folder, quick, *command) for name, command in steps.items()}
    most = max(each.get(kind, 0) for each in figures.values() for kind in ("shard", "worker"))
    tables = 2 * words * size * 4e-6
    return result("large_vectors", most, tables, "MB", lower_wins=True, target_mb=LIMIT_MB, **figures)


def _topics(folder: Path, quick: bool) -> Result:
    """One sweep and a checkpoint of Zipf-distributed words, on four workers against two."""
    tokens = 20_000 if quick else 70_000_000
    random, names = np.random.default_rng(0), np.array([f"w{n}" for n in range(10_000)], object)
    with (folder / "words.txt").open("w") as file:
        for _ in range(tokens // 10_000):
            file.writelines(
                " ".join(row) + "\n" for row in names[zipf(random, len(names), 10_000)].reshape(20, -1)
            )
    job = ["train", "recipe=lda", "hardware=param_server", "data.train=words.txt", "data.split=[1]"]
    job += ["model.num_topics=20", f"data.batch_size={tokens // 64}", "trainer.max_epochs=1", *_EVERY_WORD]
    two, four = (_watched(folder, quick, *job, f"hardware.devices={n}", f"output_dir={n}") for n in (2, 4))
    notes = {
        "tokens": tokens,
        "bytes_per_own_token": round((two["worker"] - four["worker"]) * 4e6 / tokens, 1),
    }
    return result("large_lda", four["worker"], two["worker"], "MB", lower_wins=True, **notes)
