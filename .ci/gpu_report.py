"""`make gpu-report`: the tests and benchmarks that need a GPU, written to one Markdown file as they run."""

import argparse
import json
import os
import platform
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TextIO

ROOT = Path(__file__).resolve().parents[1]
COLUMNS = ("case", "ours", "peer", "unit", "ratio")
LEFT_OUT = ("subject", "environment", "machine")
LINES_KEPT = 80
#: Title, seconds, and the keys of `lightning-lm bench`.
BENCHMARKS = [
    ("The mLSTM against cuDNN and the baseline", 70, "suite=mlstm"),
    ("XLNet against transformers", 150, "suite=xlnet"),
    (
        "The recognizer in each precision",
        70,
        "-m recipe=scene_text_trba repeats=3 hardware.precision=fp32,fp16,fp16_master,bf16,bf16_true",
    ),
    ("The mLSTM in each precision, the loss scaler, and Apex", 65, "suite=plugins cases=info_gpu"),
]


class Section(NamedTuple):
    title: str
    seconds: float  # what earlier sections left over is added
    command: list[str]


def sections() -> list[Section]:
    """Under twelve minutes in all."""
    tool = [sys.executable, "-m", "lightning_lm"]
    files = [path for path in ROOT.glob("tests/**/test_*.py") if "mark.gpu" in path.read_text("utf-8")]
    files.sort(key=lambda path: (path.name == "test_recipes.py", path))  # the longest comes last
    pytest = [sys.executable, "-m", "pytest", "-m", "gpu", "-v", "-rfEs", "--tb=line", "--no-header"]
    pytest += ["--continue-on-collection-errors", "--disable-warnings", "-p", "no:cacheprovider"]
    card = ["nvidia-smi", "--query-gpu=name,compute_cap,memory.total,driver_version", "--format=csv"]
    return [
        Section("The card", 5, card),
        Section("Versions", 25, [*tool, "doctor"]),
        Section("Tests", 320, [*pytest, *map(str, files)]),
        *(
            Section(title, seconds, [*tool, "bench", *keys.split(), "hardware=gpu"])
            for title, seconds, keys in BENCHMARKS
        ),
    ]


def end(process: subprocess.Popen[str]) -> None:
    """With the ranks and loader workers that it started."""
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def table_row(line: str) -> str | None:
    try:
        figures = json.loads(line)
        cells = [figures.pop(name) for name in COLUMNS]
    except (ValueError, KeyError, TypeError, AttributeError):
        return None
    notes = (f"{name}={value}" for name, value in figures.items() if name not in LEFT_OUT)
    cells.append(", ".join(notes))
    return "| " + " | ".join("" if cell is None else str(cell) for cell in cells) + " |"


def run_section(section: Section, deadline: float, report: TextIO, folder: str) -> str:
    """Writes each figure as it comes, and the other output at the end. Returns how the section went."""
    print(f"\n## {section.title}\n", file=report, flush=True)
    switches = ("PYTHONUNBUFFERED", "HF_HUB_OFFLINE", "NO_COLOR", "LIGHTNING_LM_CUDA_GRAPHS")
    environment = {**os.environ, **dict.fromkeys(switches, "1")}
    try:
        process = subprocess.Popen(
            section.command,
            cwd=folder,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,
        )
    except OSError as error:
        return f"could not start ({error.strerror})"
    timer = threading.Timer(deadline - time.monotonic(), end, [process])
    timer.start()
    others, passed, rows = [], 0, 0
    try:
        for line in process.stdout or ():
            print(line, end="", flush=True)
            if row := table_row(line):
                if not rows:
                    print(f"| {' | '.join(COLUMNS)} | notes |\n{'| --- ' * 6}|", file=report)
                print(row, file=report, flush=True)
                rows += 1
            elif " PASSED" in line:
                passed += 1
            elif line.strip():
                others.append(line.rstrip())
        status = process.wait()
    finally:
        timer.cancel()
        end(process)
        shown = shlex.join([Path(section.command[0]).name, *section.command[1:]])
        print("\n```text", f"$ {shown}", *others[-LINES_KEPT:], "```\n", sep="\n", file=report, flush=True)
    outcome = "finished"
    if status:
        outcome = "ran out of time" if time.monotonic() >= deadline else f"failed with status {status}"
    return f"{outcome}, with {passed} tests passed" if passed else outcome


def write_report(path: Path, parts: list[Section]) -> bool:
    """Whether every section finished."""
    path.parent.mkdir(parents=True, exist_ok=True)
    deadline, outcomes = time.monotonic(), []
    with path.open("w", encoding="utf-8") as report, tempfile.TemporaryDirectory() as folder:
        print(f"# GPU report\n\n{time.strftime('%Y-%m-%d %H:%M')}, {platform.platform()}.", file=report)
        print("A ratio above 1 means that lightning-lm wins.", file=report)
        for section in parts:
            start, deadline = time.monotonic(), deadline + section.seconds
            outcomes.append(run_section(section, deadline, report, folder))
            print(f"After {time.monotonic() - start:.0f} s: {outcomes[-1]}.", file=report, flush=True)
        print("\n## Summary\n", file=report)
        for section, outcome in zip(parts, outcomes, strict=True):
            print(f"- {section.title}: {outcome}.", file=report)
    return all(outcome.startswith("finished") for outcome in outcomes)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    output = parser.parse_args().output
    whole = write_report(output, sections())
    print(f"\nThe report is in {output}{'' if whole else ', and some of its sections did not finish'}.")
    sys.exit(not whole)
